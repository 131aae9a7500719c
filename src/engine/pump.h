// A channel's turn: sends what waits, most urgent first, until its links are busy.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Returns whether anything left. A channel with more to send stays in the ready list.
bool pump(Engine& engine, Channel& channel);

// Returns whether the channel may need a pass soon after its turn. It does not if all that it has
// done is to push a whole message through a ring.
bool expects_work(const Channel& channel) noexcept;

}  // namespace polyrail::engine
