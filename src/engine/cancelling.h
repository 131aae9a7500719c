// Ends an operation early, without waiting for its peer.
#pragma once

#include "engine/engine.h"

namespace polyrail::engine {

// ok if a completion is now due, or will be once the buffer is quiet; else too_late.
Status cancel(Engine& engine, Op& op, bool force) noexcept;
// Ends a send whose envelope has left, and tells the peer to expect no more of it.
void withdraw_send(Engine& engine, Op& send, Status status) noexcept;

}  // namespace polyrail::engine
