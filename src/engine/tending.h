// A channel's regular check: judges its links, dials, counts the peer timeout, and gives up.
#pragma once

#include "engine/engine.h"

namespace polyrail::engine {

// Also sets the channel's next wake-up.
void tend(Engine& engine, Channel& channel);

}  // namespace polyrail::engine
