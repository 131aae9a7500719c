// The tagged-message layer's part in a channel's beginning, leaving and end.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// The channel takes over what the peer's unexpected messages of earlier channels cost.
void open_messages(Channel& channel) noexcept;
// Takes the count, from the first handshake, of our earlier RTS frames that the peer still stores.
void inherit_rts(Channel& channel, std::uint32_t count) noexcept;

// Tells the peer, once, that we are closing, if some of our messages await its answer.
void say_parting(Engine& engine, Channel& channel);
// Ends the sends that only wait for their match. They have arrived, and so are no loss.
void stop_awaiting_matches(Engine& engine, Channel& channel) noexcept;

// These two fail the operations of a channel that is ending. end_sends() returns how many sends
// there were.
std::uint64_t end_sends(Engine& engine, Channel& channel, Status status) noexcept;
void end_receives(Engine& engine, Channel& channel, Status status) noexcept;

}  // namespace polyrail::engine
