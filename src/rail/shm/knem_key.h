// A region's key with KNEM's cookies in it. The key that the application passes on has none: the
// owner pins a region only for a peer that needs KNEM, and adds the cookies to what it tells that
// peer.
#pragma once

#include <optional>
#include <vector>

#include "memory/local_region.h"

namespace polyrail::rail::shm {

// Pins the buffers that are not from allocate(), and gives each of them an entry. The entry of one
// that has no pin covers nothing, and has the error in place of a cookie.
std::vector<std::byte> key_with_cookies(memory::LocalRegion& region,
                                        memory::RegistrationCache& knem);

// Whether key_with_cookies() gives the region any entry.
bool takes_cookies(const wire::RegionKey& key) noexcept;
// Gives the fork phase of a key's entries, if it has any.
std::optional<std::uint64_t> phase_of_cookies(const wire::RegionKey& key) noexcept;
// Gives the digest that the owner's region directory holds, which does not depend on the key's
// cookies.
std::uint64_t digest_without_cookies(const memory::RegionDescriptor& descriptor);

}  // namespace polyrail::rail::shm
