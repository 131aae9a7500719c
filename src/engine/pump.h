// A channel's turn: sends what waits, most urgent first, until its links are busy.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Returns whether anything left. A channel with more to send stays in the ready list.
bool pump(Engine& engine, Channel& channel);

}  // namespace polyrail::engine
