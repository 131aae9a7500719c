// Operations that have ended, but whose memory a peer may still touch.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// How long a failed one waits to be quiet, before it is reported as `unfenced`. A running peer
// needs well under a millisecond.
inline constexpr Duration quiesce_patience = std::chrono::milliseconds(100);

// The op has a transfer. It ends with `outcome` once check_quiescing() finds it quiet.
void await_quiet(Engine& engine, Op& op, Status outcome, Duration patience) noexcept;
void check_quiescing(Engine& engine) noexcept;
// Before the engine goes: leaves to the context what those that are not quiet still hold.
void bequeath_unfenced(Engine& engine) noexcept;

}  // namespace polyrail::engine
