// A peer's and a channel's beginning and end, across all layers. core/upcalls.h declares the rest.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Throws Error.
Peer add_peer(Engine& engine, ConstBytes address);

}  // namespace polyrail::engine
