// Hands chunks to several links, by what each has been measured to deliver.
//
// The next chunk goes to the link that would land it first. A link gets none that the others could
// land sooner along with all the rest, and a chunk that is late all the same goes again on another.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Returns whether any link took a chunk.
bool stripe_chunks(Engine& engine, Channel& channel);

}  // namespace polyrail::engine
