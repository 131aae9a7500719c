// Whether a pin on some memory would do harm, or would come to hold pages that the application no
// longer sees. Each verdict is 0 or an objection, and takes system calls.
#pragma once

#include <polyrail/region.h>

#include <span>
#include <string_view>

#include "os/address_space.h"

namespace polyrail::memory {

// Objections are negative, so that they can stand wherever a device's errno does.
namespace objection {
inline constexpr int on_disk = -1;
inline constexpr int read_only = -2;
inline constexpr int inaccessible = -3;
inline constexpr int untouched = -4;
inline constexpr int remappable = -5;
}  // namespace objection

// Gives the cause and the remedy, for people. The text is empty for anything that is no objection.
std::string_view explain_objection(int error) noexcept;

// Judges a pin that ends with its transfer.
int vet_brief_pin(os::Extent buffer, Access access) noexcept;
// Judges a pin that is to serve many transfers, and readies the pages for it.
int vet_lasting_pin(os::Extent buffer, Access access) noexcept;
// Judges the memory that lasting pins of all these buffers would bring in. It touches no page.
int vet_untouched_pages(std::span<const os::Extent> buffers, Access access) noexcept;

// Readies private pages for a lasting pin. A pin for reading takes a page as it is, even the zero
// page or one shared with a forked process. The next store would then move the application to a
// copy, and nothing tells of that. False if the pages cannot be made its own.
bool make_pages_own(os::Extent buffer, Access access) noexcept;

}  // namespace polyrail::memory
