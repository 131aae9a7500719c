// The target's engine carrying out a peer's requests. Each is checked in full before a byte moves.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

void on_request(Engine& engine, Channel& channel, ConstBytes body);
void on_finish(Engine& engine, Channel& channel, const wire::Finish& finish);
void on_repeat(Engine& engine, Channel& channel, const wire::Repeat& repeat);

// Stops every path between the op and its region, and answers the request.
void end_serving(Engine& engine, Op& op, Status status) noexcept;
// Ends every request of the channel's that we serve, and all our help with its copies.
void stop_serving(Engine& engine, Channel& channel) noexcept;

// Asks again for the chunks of all writes that we serve, since some may have been lost.
void pull_writes_again(Engine& engine, Channel& channel);

}  // namespace polyrail::engine
