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

// Only a CPU applies atomics, so a region with no other right needs no pin.
memory::PinOutcome pin_place(memory::Exposure& region, memory::RegistrationCache& knem,
                             const wire::Place& place, std::uint32_t phase) {
  const auto rights = static_cast<Access>(static_cast<unsigned>(region.shape.key.access) &
                                          static_cast<unsigned>(Access::read_write));
  if (rights == Access::none) return {.error = EACCES};
  if (region.remappable || region.shape.key.migrates)
    return {.error = memory::objection::remappable};
  return region.pins.pin_until_fork(knem, {memory::pointer_to(place.address), place.length}, rights,
                                    phase);
}

}  // namespace

std::vector<std::byte> key_with_cookies(memory::Exposure& region, memory::RegistrationCache& knem) {
  memory::Lease lease;
  if (region.placement || !lease.take(region)) return region.key;
  const std::uint32_t phase = settled_fork_phase();  // first, in case of a fork in between
  wire::RegionKey key = region.shape.key;
  for (wire::Place& place : key.places) {
    if (!takes_cookie(place)) continue;
    const auto [cookie, error] = pin_place(region, knem, place, phase);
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

std::uint64_t seal_without_cookies(const memory::Shape& shape) {
  if (!phase_of_cookies(shape.key)) return shape.seal;
  wire::RegionKey key = shape.key;
  for (wire::Place& place : key.places) std::erase_if(place.rails, is_cookie);
  return wire::seal_of(wire::encode_key(key));
}

}  // namespace polyrail::rail::shm
