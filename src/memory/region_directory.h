// The start of a context's store: an entry for each region, by which peers on this host see that a
// key is still good, and count what they have done with it. See docs/protocol.md.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "wire/one_sided.h"

namespace polyrail::memory {

inline constexpr std::size_t max_regions = std::size_t{1} << 20U;

struct DirectoryEntry {
  std::atomic<std::uint64_t> key_digest;  // of the key; 0 once it is revoked
  std::array<std::atomic<std::uint64_t>, 3> counts;

  // Release: a count follows the bytes that it announces.
  void count(wire::Verb verb) noexcept {
    counts[static_cast<std::size_t>(verb)].fetch_add(1, std::memory_order_release);
  }
};

inline constexpr std::size_t directory_bytes = max_regions * sizeof(DirectoryEntry);

static_assert(sizeof(DirectoryEntry) == 32);

}  // namespace polyrail::memory
