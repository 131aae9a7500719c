// Hands each one-sided frame to the file whose job it is, once it is whole and has its lease.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

void take_one_sided(Engine& engine, Channel& channel, wire::Type type, ConstBytes body);
// Takes the requests that have waited for a lease, for as long as there is one.
void take_held_frames(Engine& engine, Channel& channel);

}  // namespace polyrail::engine
