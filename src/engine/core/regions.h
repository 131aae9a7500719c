// Finds the context's region that a peer's frame names.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// A channel that is leaving finds none.
memory::RegionTable::Found find_region(Engine& engine, const Channel& channel,
                                       wire::RegionName name) noexcept;

}  // namespace polyrail::engine
