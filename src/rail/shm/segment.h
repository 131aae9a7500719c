// The layout of the memory that the two ends of a link share. See docs/protocol.md.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "wire/frame.h"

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

// Cores fetch lines in pairs, so what different moments write is 128 bytes apart.
struct Side {
  // What this side wants its doorbell rung for. Whoever rings it clears this.
  alignas(128) std::atomic<std::uint32_t> wake;
  // Of the ring that this side reads.
  alignas(128) std::atomic<std::uint64_t> head;
  // A word in this side's private memory, and its value: reading it proves cross-memory attach.
  alignas(128) std::atomic<std::uint64_t> probe_address;
  std::atomic<std::uint64_t> probe_value;
  std::atomic<std::uint32_t> was_refused;  // this side's probe of the other failed with EPERM
  std::atomic<std::uint32_t> has_invited;  // this side has since named a ptracer
};

// The state of one direct copy. direct_copy.cpp has its bits.
struct Slot {
  alignas(64) std::atomic<std::uint64_t> state;
};

// Side 0 dialled. Each side offers its own slots, and writes the ring with its own number; the two
// rings follow this.
struct Segment {
  alignas(4096) std::array<Side, 2> sides;
  alignas(4096) std::array<std::array<Slot, slots_per_side>, 2> slots;
};

constexpr std::size_t segment_bytes(std::size_t ring_bytes) {
  return sizeof(Segment) + (2 * ring_bytes);
}

static_assert(sizeof(Side) == 384 && sizeof(Segment) == 135168 && sizeof(Preface) == 16);
static_assert(std::atomic<std::uint64_t>::is_always_lock_free);

}  // namespace polyrail::rail::shm
