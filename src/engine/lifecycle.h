// Begins and ends peers and channels, across all layers. core/upcalls.h declares the functions that
// the lower layers call.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Throws Error.
Peer add_peer(Engine& engine, ConstBytes address);

}  // namespace polyrail::engine
