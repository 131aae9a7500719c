// The frames of the GPU feature, by which a peer on this host gets a handle on GPU memory.
// docs/protocol.md gives their meaning.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "wire/one_sided.h"

namespace polyrail::wire {

using GpuHandle = std::array<std::byte, 64>;

// So that their descriptors fit in a socket's buffer, and under any limit on open files.
inline constexpr std::size_t max_granted_pieces = 32;

// Asks for the memory of a send, or else of one place of a region. One want at a time awaits its
// grant.
struct Want {
  static constexpr Type type = Type::want;
  std::uint64_t send = 0;
  RegionName region{};
  std::uint64_t place = 0;
  std::uint64_t from = 0;  // bytes of it that are mapped already
};

// If all is well, the length of each piece follows; or a handle, if there are no pieces.
struct Grant {
  static constexpr Type type = Type::grant;
  Verdict verdict{};
  std::uint64_t pieces = 0;  // whose descriptors have been passed, whatever the verdict
};

}  // namespace polyrail::wire
