// Chunks that a device moves straight between the two buffers. The sender lends its pinned memory,
// and the receiver fetches it. Where either side cannot pin, that side copies.
//
// A loan cannot be called back. That is safe as long as no transfer succeeds with what was read
// after its sender let go: a send is withdrawn only before its last chunk has left, a write keeps
// its buffer until the answer, a region is leased for as long as any of it is lent, and a link that
// closes stops all reads of its loans.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Whether lending could pay for a payload in so many pieces, of a buffer that is pinned as one.
bool is_worth_lending(std::uint64_t bytes, std::uint64_t pieces, bool on_gpu) noexcept;

// Whether the link's device can reach the op's memory. The first call for a device pins it.
bool lends(Engine& engine, const LinkState& link_state, const Op& op);

// How many of these bytes can leave by the link now, as one chunk. With 0, the channel has to try
// again.
std::size_t ready_for(Engine& engine, const LinkState& link_state, const Op& op,
                      std::uint64_t offset, std::size_t length);
// Gives bytes that are ready to the link, lent or to be copied. False if it is busy.
bool hand_over(Engine& engine, LinkState& link_state, const Op& op, const wire::Chunk& chunk,
               std::size_t length);

// Makes the op's own memory the landing of a lent chunk. False if it cannot be.
bool land_pinned(Engine& engine, const LinkState& link_state, const Op& op, std::uint64_t offset,
                 std::size_t length, rail::Landing& landing);
// Whether strict mode is about to end the op, as its memory could not be pinned.
bool is_forbidden(const Op& op) noexcept;
void end_forbidden(Engine& engine, Channel& channel) noexcept;

}  // namespace polyrail::engine
