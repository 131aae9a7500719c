// Ends operations, peers and the endpoint on purpose. A channel lingers until all that the
// application was promised has arrived.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Returns ok if the op's completion is now due, or will be once its buffer is quiet. Otherwise it
// returns too_late.
Status cancel(Engine& engine, Op& op, bool force) noexcept;

Status remove_peer(Engine& engine, Peer peer) noexcept;

// Cancels receives and lets every channel finish its sends. Closing is over once engine.channels is
// 0.
void begin_close(Engine& engine) noexcept;
// Says in the log what closing still waits for.
void tell_of_wait(const Engine& engine) noexcept;
// Gives up on the channels that are left.
void abandon_channels(Engine& engine) noexcept;

// Says goodbye and ends a channel that is leaving, if nothing is left to deliver. Returns whether
// the channel has ended.
bool try_to_leave(Engine& engine, Channel& channel);

}  // namespace polyrail::engine
