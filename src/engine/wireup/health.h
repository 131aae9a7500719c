// A channel's regular check: judges its links, dials, counts the peer timeout, and gives up.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// What the layers above need of the channel's links.
struct Demand {
  bool transfers = false;    // a payload or an answer is expected, so the links are checked often
  Time writes_land_until{};  // the channel must not fail before then, as a write could still land
};

// Checks the channel, and sets the time of its next check.
void check_health(Engine& engine, Channel& channel, const Demand& demand);

}  // namespace polyrail::engine
