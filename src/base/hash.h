// FNV-1a, for checksums and names. It stops accidents, not attackers.
#pragma once

#include <polyrail/operation.h>

#include <cstdint>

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

}  // namespace polyrail
