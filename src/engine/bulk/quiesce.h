// Operations that have ended, but whose memory a peer may still touch.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// A failed operation waits so long to be quiet, before it is reported as `unfenced`. A running peer
// needs well under a millisecond.
inline constexpr Duration quiesce_patience = std::chrono::milliseconds(100);

// Makes an op that has a transfer end with `outcome`, once check_quiescing() finds it quiet.
void await_quiet(Engine& engine, Op& op, Status outcome, Duration patience) noexcept;
void check_quiescing(Engine& engine) noexcept;
// Leaves to the context what the operations that are not quiet still hold, before the engine goes.
void bequeath_unfenced(Engine& engine) noexcept;

}  // namespace polyrail::engine
