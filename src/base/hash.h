// FNV-1a, for checksums and names. It stops accidents, not attackers.
#pragma once

#include <polyrail/operation.h>

#include <cstdint>

#include "base/bytes.h"

namespace polyrail {

constexpr std::uint32_t hash32(ConstBytes bytes) {
  std::uint32_t hash = 0x811c9dc5U;
  for (const std::byte byte : bytes)
    hash = (hash ^ std::to_integer<std::uint32_t>(byte)) * 0x01000193U;
  return hash;
}

constexpr std::uint64_t hash64(ConstBytes bytes) {
  std::uint64_t hash = 0xcbf29ce484222325U;
  for (const std::byte byte : bytes)
    hash = (hash ^ std::to_integer<std::uint64_t>(byte)) * 0x100000001b3U;
  return hash;
}

// Every version of an address and of a key ends in a checksum of all that comes before it.
inline constexpr std::size_t checksum_bytes = sizeof(std::uint32_t);

inline void store_checksum(Bytes whole) noexcept {
  const Bytes body = whole.first(whole.size() - checksum_bytes);
  store(body.data() + body.size(), hash32(body));
}

// Gives all but the checksum, or nothing if that is missing or wrong.
inline ConstBytes checked_body(ConstBytes whole) noexcept {
  if (whole.size() < checksum_bytes) return {};
  const ConstBytes body = whole.first(whole.size() - checksum_bytes);
  return load<std::uint32_t>(body.data() + body.size()) == hash32(body) ? body : ConstBytes();
}

}  // namespace polyrail
