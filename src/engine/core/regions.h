// Finds the context's region that a peer's frame names.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Copying the pointer would take two locked instructions, each of which waits for all earlier
// stores.
struct FoundRegion {
  Status status = Status::ok;
  const std::shared_ptr<memory::LocalRegion>& region;  // valid until the next search
};

// A channel that is leaving finds none.
FoundRegion find_region(Engine& engine, const Channel& channel, wire::RegionName name) noexcept;

}  // namespace polyrail::engine
