// Making and checking the bytes that a transfer should leave.
#pragma once

#include <cstring>

#include "support/side.h"

namespace polyrail::test {

// Long enough for a small operation to overtake, if it may.
inline constexpr std::size_t slow = sanitized ? mib : 4 * mib;

inline void copy(ConstBytes from, Bytes to, std::size_t at = 0) {
  if (!from.empty()) std::memcpy(to.subspan(at, from.size()).data(), from.data(), from.size());
}

inline bool same(ConstBytes one, ConstBytes other) {
  return one.size() == other.size() && std::memcmp(one.data(), other.data(), one.size()) == 0;
}

// Quicker to notice a missing end than a reading from the front, which a copy can keep ahead of.
inline bool arrived(ConstBytes bytes, std::uint64_t seed) {
  return (bytes.size() < 8 || !blank(bytes.last(8))) && holds(bytes, seed);
}

}  // namespace polyrail::test
