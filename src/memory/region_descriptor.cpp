#include "memory/region_descriptor.h"

namespace polyrail::memory {

RegionDescriptor::RegionDescriptor(ConstBytes key_bytes)
    : key(wire::decode_key(key_bytes)), key_digest(wire::key_digest_of(key_bytes)) {
  std::uint64_t offset = 0;
  for (const wire::Place& place : key.places) {
    if (place.number && *place.number < max_parts) {
      order.resize(std::max<std::size_t>(order.size(), *place.number + 1U), SIZE_MAX);
      order[*place.number] = parts.size();
    }
    parts.push_back({.start = key.by_address ? place.address : offset,
                     .length = place.length,
                     .address = place.address});
    offset += place.length;
    const auto gpu =
        std::ranges::find_if(place.rails, wire::rail_key::is_gpu, &wire::RailKey::kind);
    if (gpu == place.rails.end()) continue;
    on_gpu = true;
    if (gpu->covers(place.address, place.length)) gpu_keys.push_back(*gpu);
  }
  if (gpu_keys.size() != parts.size()) gpu_keys.clear();
}

bool RegionDescriptor::is_allocated() const noexcept {
  return std::ranges::all_of(key.places, [](const wire::Place& place) {
    return std::ranges::count(place.rails, wire::rail_key::store, &wire::RailKey::kind) != 0;
  });
}

}  // namespace polyrail::memory
