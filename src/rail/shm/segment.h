// The layout of the memory that the two ends of a link share. See docs/protocol.md.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "rail/neighbour.h"
#include "wire/greeting.h"

namespace polyrail::rail::shm {

// Sent on the socket, with the memfd, by the side that dials.
struct Preface {
  std::uint32_t magic = wire::magic;
  std::uint32_t layout = 1;
  std::uint64_t ring_bytes = 0;
};

inline constexpr std::size_t min_ring_bytes = std::size_t{256} << 10U;
inline constexpr std::size_t max_ring_bytes = std::size_t{16} << 20U;
inline constexpr std::size_t slots_per_side = 1024;

// Cores fetch lines in pairs, so what different moments write is 128 bytes apart. Every release
// keeps `wake`, `head` and the rings in their places, so that it can refuse another.
struct Side {
  // What this side wants its doorbell rung for. Whoever rings it clears this.
  alignas(128) std::atomic<std::uint32_t> wake;
  std::atomic<std::uint32_t> away;  // not 0 while this side's application is not polling
  // Of the ring that this side reads.
  alignas(128) std::atomic<std::uint64_t> head;
  // A word in this side's private memory, and its value: reading it proves cross-memory attach.
  alignas(128) std::atomic<std::uint64_t> probe_address;
  std::atomic<std::uint64_t> probe_value;
  std::atomic<std::uint32_t> was_refused;  // this side's probe of the other failed with EPERM
  std::atomic<std::uint32_t> has_invited;  // this side has since named a ptracer
};

namespace ability {
inline constexpr std::uint32_t told = 0x01;
inline constexpr std::uint32_t maps = 0x04;
inline constexpr std::uint32_t attaches = 0x08;
inline constexpr std::uint32_t awaits_ptracer = 0x10;  // it probes again once one is named
inline constexpr std::uint32_t has_knem = 0x20;
inline constexpr std::uint32_t prefers_knem = 0x40;  // even where it can attach
}  // namespace ability

inline constexpr std::size_t max_visited_regions = 8;

// A side's words for direct copies.
struct Guest {
  // The key digest of the other side's region that this side may be writing to, or 0.
  alignas(128) std::atomic<std::uint64_t> touching;
  // Not 0 while this side may be using a KNEM cookie of the other's; see knem_fork.cpp.
  std::atomic<std::uint64_t> using_cookie;
  // This side has closed the link, and the other must leave its regions alone.
  alignas(128) std::atomic<std::uint32_t> shut;
  std::atomic<std::uint32_t> abilities;  // how this side can reach the other's memory
  std::atomic<std::uint32_t> declines;   // not 0 if a setting rules all direct copies out
  // Once this changes, a pin that this side has made may hold pages that it no longer uses.
  std::atomic<std::uint32_t> fork_phase;
  // As `touching`, for regions that this side's GPU may be reading or writing.
  alignas(64) std::array<std::atomic<std::uint64_t>, max_visited_regions> visiting;

  // Gives the index of the first word of `visiting` that holds `key_digest`, or
  // max_visited_regions.
  [[nodiscard]] std::size_t find_visit(std::uint64_t key_digest) const noexcept {
    std::size_t index = 0;
    while (index < visiting.size() && visiting[index].load() != key_digest) ++index;
    return index;
  }
  [[nodiscard]] bool visits_any() const noexcept {
    return std::ranges::any_of(visiting, [](const auto& word) { return word.load() != 0; });
  }
};

// A side's `head`, but always up to date. The other side reads it only once this one has gone.
struct LastHead {
  alignas(128) std::atomic<std::uint64_t> position;
};

// Side 0 dialled. Each side offers its own slots, and writes the ring with its own number; the two
// rings follow this.
struct Segment {
  alignas(4096) std::array<Side, 2> sides;
  alignas(1024) std::array<Guest, 2> guests;
  std::array<LastHead, 2> last_heads;
  alignas(4096) std::array<std::array<Slot, slots_per_side>, 2> slots;
};

constexpr std::size_t segment_bytes(std::size_t ring_bytes) {
  return sizeof(Segment) + (2 * ring_bytes);
}

static_assert(sizeof(Side) == 384 && sizeof(Segment) == 135168 && sizeof(Preface) == 16);
static_assert(sizeof(Guest) == 256 && offsetof(Segment, guests) == 1024);
static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

}  // namespace polyrail::rail::shm
