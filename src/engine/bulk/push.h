// Lets the start of a payload, or all of it, follow its RTS or write request unasked, which saves
// the round trip of a CTS.
//
// The sender puts a `push` frame before the request, and a `push_end` after the chunks. Both are
// numbered, so the receiver always learns when to stop expecting chunks, and pulls whatever has not
// landed by then. The receiver drops a push that it can neither land nor keep for a late receive,
// and the sender hears.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// The sender's side.

// Announces a push, if that is likely to be taken. If so, end_push() has to follow the request.
bool begin_push(Engine& engine, Channel& channel, Op& op);
// Sends the chunks, unless the request has not left.
void end_push(Engine& engine, Channel& channel, Op& op, bool requested);

// Whether all of the payload has left, and the peer has not said yet what became of it.
inline bool is_pushed_whole(const Op& op) noexcept {
  return op.transfer && op.transfer->pushed == op.capacity && op.transfer->all_left;
}

// These three take the peer's first answer to a payload, whether that was pushed or not. The
// first gives where the chunks have to start.
std::uint64_t note_pulled(Channel& channel, Transfer& transfer, std::uint64_t from) noexcept;
void note_copied_directly(Channel& channel, Transfer& transfer) noexcept;
void note_landed(Channel& channel, Transfer& transfer) noexcept;

void on_push_dropped(const Engine& engine, Channel& channel,
                     const wire::PushDropped& dropped) noexcept;

// The receiver's side.

void on_push(Channel& channel, const wire::Push& push);
inline bool is_being_pushed(const Channel& channel, const Op& receive) noexcept {
  return channel.bulk.push_in.send != 0 && channel.bulk.push_in.send == receive.remote_id;
}
// Gives the receive the push that is under way, if that is of its payload and fits. Returns how
// many bytes it then need not pull.
std::uint64_t take_push(Channel& channel, const Op& receive) noexcept;
// Gives the id of the op that takes the pushed chunks of this send, or 0.
inline std::uint64_t taker_of_push(const Channel& channel, std::uint64_t send) noexcept {
  return channel.bulk.push_in.send == send ? channel.bulk.push_in.receive : 0;
}
inline bool begins_untaken_push(const Channel& channel, const wire::Chunk& chunk) noexcept {
  const PushIn& push = channel.bulk.push_in;
  return chunk.offset == wire::is_pushed && chunk.receive == push.send && push.receive == 0;
}
void on_push_end(Engine& engine, Channel& channel, const wire::PushEnd& end);

}  // namespace polyrail::engine
