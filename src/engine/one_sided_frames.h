// Puts the long frames of the one-sided feature together, and hands each to the file for its job.
#pragma once

#include "engine/engine.h"

namespace polyrail::engine {

void take_one_sided(Engine& engine, Channel& channel, wire::Type type, ConstBytes body);

}  // namespace polyrail::engine
