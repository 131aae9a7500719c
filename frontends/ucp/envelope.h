// Addresses and keys as UCP's callers carry them. The calls that take one are given no length, so
// each starts with a magic number and its length.
#pragma once

#include <polyrail/operation.h>

#include <cstddef>
#include <cstdint>

namespace polyrail::ucp {

// The magic numbers read "PRuA" and "PRuK".
enum class Contents : std::uint32_t { address = 0x41755250, key = 0x4b755250 };

struct Envelope {
  std::byte* start;  // for free_envelope()
  std::size_t size;
};

Envelope seal(Contents contents, ConstBytes bytes);
void free_envelope(void* start) noexcept;
// Throws Error for anything that seal() has not made with such contents.
ConstBytes unseal(Contents contents, const void* start);

}  // namespace polyrail::ucp
