// How frames and chunks lie in a TCP stream: each after a word with its kind and length.
#pragma once

#include <cstdint>

#include "rail/part_cursor.h"
#include "rail/rail.h"

namespace polyrail::rail::tcp {

using Prefix = std::uint32_t;
// With this bit set, a wire::Chunk comes next, then padding, and then the payload. The low 24 bits
// are the length of the payload, and the 7 above them that of the padding.
inline constexpr Prefix chunk_bit = 0x8000'0000U;
inline constexpr unsigned padding_shift = 24;
inline constexpr std::size_t payload_alignment = 128;
inline constexpr std::size_t chunk_head_bytes = sizeof(Prefix) + sizeof(wire::Chunk);

// The kernel copies with `rep movsb`, which on AMD's Zen 3 is 15 times slower if the destination
// lies 1 to 31 bytes further into its page than the source. A write to a drained socket starts a
// page, as does a large buffer, or nearly: so a chunk's head alone would put its payload just
// there. A payload of this length or more is therefore aligned in the write.
inline constexpr std::size_t least_padded = std::size_t{16} << 10U;

// How many of a caller's buffers go into one system call.
inline constexpr std::size_t parts_per_call = 256;

// A payload of up to 8 KiB is copied through the link's buffers, which costs less than a system
// call of its own. The kernel copies a longer one, unless that leaves from many short parts, and so
// finds any memory that is not there.
constexpr bool is_small(const wire::Chunk& chunk, std::size_t length) noexcept {
  return length <= std::size_t{8} << 10U && chunk.offset < wire::chunk_unit;
}

}  // namespace polyrail::rail::tcp
