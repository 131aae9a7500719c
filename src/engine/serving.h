// The target's engine carrying out a peer's asks. Each is checked in full before a byte moves.
#pragma once

#include "engine/engine.h"

namespace polyrail::engine {

// A channel that is leaving finds none.
memory::RegionTable::Found find_region(Engine& engine, const Channel& channel,
                                       wire::RegionName name) noexcept;

void on_ask(Engine& engine, Channel& channel, const wire::Ask& ask, ConstBytes tail);
void on_finish(Engine& engine, Channel& channel, const wire::Finish& finish);
void on_repeat(Engine& engine, Channel& channel, const wire::Repeat& repeat);

// Stops every path to and from the region, and answers.
void end_serving(Engine& engine, Op& op, Status status) noexcept;
// All of them, and all help.
void stop_serving(Engine& engine, Channel& channel) noexcept;

}  // namespace polyrail::engine
