// Ends a send or a receive early, without waiting for its peer.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Returns ok if the op's completion is now due, or will be once its buffer is quiet. Otherwise it
// returns too_late.
Status cancel_message(Engine& engine, Op& op, bool force) noexcept;
// Ends a send whose RTS has left, and tells the peer to expect no more of it.
void withdraw_send(Engine& engine, Op& send, Status status) noexcept;

}  // namespace polyrail::engine
