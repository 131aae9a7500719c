// A payload that travels as chunks. The receiver pulls it, and striping.h shares it out where there
// are several links. Chunks are unnumbered and idempotent: what a lost link swallowed goes again.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Finds the op that a frame names, if it is in `state` on this channel. Late frames find nothing.
inline Op* find_transfer(const Engine& engine, const Channel& channel, std::uint64_t id,
                         State state) noexcept {
  Op* const op = engine.ops.find(id);
  return op != nullptr && op->state == state && op->channel == &channel ? op : nullptr;
}

// Finds a receive, a stash, a write that we serve, or a read of our own. Late chunks find nothing.
Op* find_landing(const Engine& engine, const Channel& channel, std::uint64_t id) noexcept;

// Through a ring, the receiver copies one chunk while the sender copies the next. So a payload goes
// as up to four, even where fewer could hold it.
std::size_t chunk_bytes(const rail::Link& link, std::uint64_t payload) noexcept;

// Asks for all that has not landed and is not being pushed, from the first gap on.
void pull(Engine& engine, Channel& channel, Op& receive);
// Gives an arriving chunk its place, unless it is to be dropped.
void place_chunk(Engine& engine, const LinkState& link_state, rail::Landing& landing);
// Acknowledges a chunk that has arrived, and counts it unless it was dropped.
void count_chunk(Engine& engine, LinkState& link_state, const rail::Landing& landing);

// Hands these bytes to the links, in place of any that were still to go.
void send_range(Engine& engine, Channel& channel, Op& op, std::uint64_t from, std::uint64_t to);
// Finds the op whose chunk this is, if it is still to be sent.
const Op* find_sender(const Engine& engine, const Channel& channel,
                      const InflightChunk& inflight) noexcept;
// The link has taken the transfer's next bytes.
void count_chunk_sent(LinkState& link_state, Transfer& transfer, std::size_t length) noexcept;
// Returns whether any link took a chunk.
bool send_chunks(Engine& engine, Channel& channel);

inline bool is_in_chunks(const Op& op) noexcept {
  return op.state == State::awaiting || op.state == State::receiving ||
         op.state == State::requested || op.state == State::serving;
}

// Drops the rest of the op's chunks that are landing. Later ones land as usual.
void stop_chunks(Channel& channel, const Op& op) noexcept;
// Afterwards no link, and no copy that stages for one, reads or writes the op's buffer. The peer
// may still fetch what was lent.
void withdraw_from_links(Channel& channel, const Op& op) noexcept;

}  // namespace polyrail::engine
