// Hello, challenge, response and welcome. Both sides prove that they know the secret of the one
// that was dialled, notice if either has started afresh, and keep one link where both dialled.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Sends the hello on a dialled link that has opened.
void greet(Engine& engine, LinkState& link_state);
// Takes a frame on a link whose handshake is not over.
void on_greeting(Engine& engine, LinkState& link_state, wire::Type type, ConstBytes body);

}  // namespace polyrail::engine
