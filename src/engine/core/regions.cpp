#include "engine/core/regions.h"

namespace polyrail::engine {

FoundRegion find_region(Engine& engine, const Channel& channel, wire::RegionName name) noexcept {
  static constinit const std::shared_ptr<memory::LocalRegion> none;
  if (channel.leaving != Leaving::no) return {.status = Status::peer_closed, .region = none};
  const memory::LocalRegion* const recent = engine.recent_region.get();
  if (recent == nullptr || recent->descriptor.key.id != name.id || !recent->live() ||
      (name.generation != 0 && name.generation != recent->descriptor.key.generation)) {
    memory::RegionTable::Found found = engine.regions.find(name);
    if (!found.region) return {.status = found.status, .region = none};
    engine.recent_region = std::move(found.region);
  }
  return {.region = engine.recent_region};
}

}  // namespace polyrail::engine
