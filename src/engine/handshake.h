// Hello, welcome and refusal: proves the secret, agrees on a version, notices that either side
// has started afresh, and keeps one link where both sides dialled at once.
#pragma once

#include "engine/engine.h"

namespace polyrail::engine {

// A dialled link has opened.
void greet(Engine& engine, Port& port);
// A frame on a link that awaits a hello, or the answer to one.
void on_greeting(Engine& engine, Port& port, wire::Type type, ConstBytes body);

}  // namespace polyrail::engine
