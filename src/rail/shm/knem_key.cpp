#include "rail/shm/knem_key.h"

#include <algorithm>

#include "memory/pin_safety.h"
#include "rail/shm/knem_fork.h"

namespace polyrail::rail::shm {
namespace {

bool is_cookie(const wire::RailKey& rail) noexcept { return rail.kind == wire::rail_key::knem; }

bool takes_cookie(const wire::Place& place) noexcept {
  return std::ranges::all_of(place.rails, is_cookie);
}

ConstBytes bytes_of(const wire::Place& place) noexcept {
  return {memory::pointer_to(place.address), place.length};
}

// Only a CPU applies atomics, so a region with no other right needs no pin.
Access rights_of(const wire::RegionKey& key) noexcept {
  return static_cast<Access>(static_cast<unsigned>(key.access) &
                             static_cast<unsigned>(Access::read_write));
}

// Gives the reason why none of the region's buffers may be pinned, or 0.
int vet_region(memory::LocalRegion& region, const memory::RegistrationCache& knem,
               std::uint32_t phase) {
  const wire::RegionKey& key = region.descriptor.key;
  if (rights_of(key) == Access::none) return EACCES;
  if (region.remappable || key.migrates) return memory::objection::remappable;
  std::vector<ConstBytes> buffers;
  for (const wire::Place& place : key.places) {
    if (takes_cookie(place)) buffers.push_back(bytes_of(place));
  }
  return buffers.size() > 1 ? region.pins.vet_together(knem, buffers, rights_of(key), phase) : 0;
}

}  // namespace

std::vector<std::byte> key_with_cookies(memory::LocalRegion& region,
                                        memory::RegistrationCache& knem) {
  memory::Lease lease;
  if (region.placement || !lease.take(region)) return region.key;
  const std::uint32_t phase = settled_fork_phase();  // first, in case of a fork in between
  const int refusal = vet_region(region, knem, phase);
  wire::RegionKey key = region.descriptor.key;
  for (wire::Place& place : key.places) {
    if (!takes_cookie(place)) continue;
    const auto [cookie, error] =
        refusal != 0 ? memory::PinOutcome{.error = refusal}
                     : region.pins.pin_until_fork(knem, bytes_of(place), rights_of(key), phase);
    place.rails.push_back({.kind = wire::rail_key::knem,
                           .base = place.address,
                           .length = error == 0 ? place.length : 0,
                           .key = error == 0 ? cookie : static_cast<std::uint32_t>(error),
                           .fork_phase = phase});
  }
  return wire::encode_key(key);
}

bool takes_cookies(const wire::RegionKey& key) noexcept {
  return std::ranges::any_of(key.places, takes_cookie);
}

std::optional<std::uint64_t> phase_of_cookies(const wire::RegionKey& key) noexcept {
  for (const wire::Place& place : key.places) {
    const auto cookie = std::ranges::find_if(place.rails, is_cookie);
    if (cookie != place.rails.end()) return cookie->fork_phase;
  }
  return std::nullopt;
}

std::uint64_t digest_without_cookies(const memory::RegionDescriptor& descriptor) {
  if (!phase_of_cookies(descriptor.key)) return descriptor.key_digest;
  wire::RegionKey key = descriptor.key;
  for (wire::Place& place : key.places) std::erase_if(place.rails, is_cookie);
  return wire::key_digest_of(wire::encode_key(key));
}

}  // namespace polyrail::rail::shm
