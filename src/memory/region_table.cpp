#include "memory/region_table.h"

#include <fmt/core.h>
#include <polyrail/status.h>

#include <algorithm>

#include "os/system.h"

namespace polyrail::memory {
namespace {

template <typename... Values>
void check_region(bool holds, fmt::format_string<Values...> otherwise, Values... values) {
  if (holds) return;
  throw Error(Status::invalid_argument,
              "cannot expose the memory: " + fmt::format(otherwise, std::move(values)...));
}

std::vector<wire::Place> places_of(std::span<const Bytes> buffers, bool by_address) {
  check_region(buffers.size() <= max_parts, "a region takes {} buffers at most", max_parts);
  std::vector<wire::Place> places;
  std::uint64_t total = 0;
  for (const Bytes& buffer : buffers) {
    if (buffer.empty()) continue;
    const std::uint64_t address = address_of(buffer.data());
    check_region(address != 0 && buffer.size() <= PTRDIFF_MAX - total &&
                     address <= UINT64_MAX - buffer.size(),
                 "a buffer is null, or impossibly long");
    total += buffer.size();
    places.push_back({.address = address,
                      .length = buffer.size(),
                      .number = static_cast<std::uint16_t>(&buffer - buffers.data())});
  }
  if (!by_address) return places;
  std::ranges::sort(places, {}, &wire::Place::address);
  const auto overlap = [](const wire::Place& one, const wire::Place& next) {
    return next.address - one.address < one.length;
  };
  check_region(std::ranges::adjacent_find(places, overlap) == places.end(),
               "its buffers overlap, so an address would be ambiguous; address it by offset");
  return places;
}

// Nothing would tell a peer that its mapping of a remappable region has gone stale. So the key says
// only that the buffer is on a GPU, with an entry that covers nothing.
wire::RailKey key_of(const device::Allocation& allocation, bool remappable) noexcept {
  return remappable ? wire::RailKey{.kind = wire::rail_key::gpu_private} : allocation.key();
}

}  // namespace

RegionTable::RegionTable(std::span<const std::unique_ptr<RegistrationCache>> caches,
                         device::Locator* locator)
    : caches_(caches), locator_(locator), first_generation_((os::random_number() >> 1U) + 1) {}

std::shared_ptr<const device::Placement> RegionTable::locate(wire::RegionKey& key,
                                                             const RegionOptions& options) {
  if (locator_ == nullptr) return nullptr;
  const bool may_be_vacant = options.remappable && options.memory == MemoryKind::detect;
  device::Placement placement;
  for (wire::Place& place : key.places) {
    const ConstBytes buffer(pointer_to(place.address), place.length);
    const bool host = may_be_vacant && locator_->is_foreign(buffer);
    const auto allocation = locator_->locate(buffer, host ? MemoryKind::host : options.memory);
    if (allocation) place.rails.push_back(key_of(*allocation, options.remappable));
    placement.add(allocation);
  }
  if (placement.device < 0) return nullptr;
  return std::make_shared<const device::Placement>(std::move(placement));
}

Holdings RegionTable::hold(wire::RegionKey& key) {
  Holdings holdings;
  for (wire::Place& place : key.places) {
    if (auto allocation = store_.find({pointer_to(place.address), place.length})) {
      place.rails.push_back(allocation->key());
      holdings.push_back(std::move(allocation));
    }
  }
  return holdings;
}

std::shared_ptr<LocalRegion> RegionTable::enrol(
    wire::RegionKey key, const RegionOptions& options, Holdings holdings,
    std::shared_ptr<const device::Placement> placement) {
  DirectoryEntry* directory = store_.directory();
  const std::lock_guard lock(mutex_);
  if (live_.size() + draining_.size() >= max_regions) {
    throw Error(Status::out_of_resources,
                fmt::format("a context takes {} regions; revoke some first", max_regions));
  }
  while (!options.id && (key.id == 0 || live_.contains(key.id))) key.id = os::random_number();
  check_region(!live_.contains(key.id), "a live region has the id {}", key.id);
  if (directory != nullptr && free_slots_.empty() && !store_.commit_entry(slots_made_))
    directory = nullptr;
  if (directory != nullptr && free_slots_.empty()) {
    if (free_slots_.capacity() == slots_made_) free_slots_.reserve((2 * slots_made_) + 1);
    free_slots_.push_back(slots_made_++);
  }
  key.slot = directory != nullptr ? free_slots_.back() : wire::no_slot;
  key.generation = first_generation_ + generations_++;
  auto region = std::make_shared<LocalRegion>(wire::encode_key(key), std::move(placement),
                                              options.remappable);
  // Reserving here lets a revocation allocate nothing.
  if (const std::size_t all = live_.size() + draining_.size() + 1;
      all >= draining_.bucket_count()) {
    draining_.reserve(2 * all);
  }
  live_.emplace(key.id, region);
  region->holdings_ = std::move(holdings);
  if (directory == nullptr) return region;
  free_slots_.pop_back();
  region->entry_ = &directory[key.slot];
  for (auto& count : region->entry_->counts) count.store(0);
  region->entry_->key_digest.store(region->descriptor.key_digest);
  return region;
}

std::shared_ptr<LocalRegion> RegionTable::expose(std::span<const Bytes> buffers, Access access,
                                                 const RegionOptions& options) {
  check_region(access <= Access::all && options.addressing <= Addressing::address &&
                   options.memory <= MemoryKind::cuda,
               "an option has a value that this release does not know");
  const bool by_address = options.addressing == Addressing::address;
  wire::RegionKey key{.id = options.id.value_or(0),
                      .access = access,
                      .by_address = by_address,
                      .counted = options.counted,
                      .blind_atomics = options.blind_atomics,
                      .unaligned_atomics = options.unaligned_atomics,
                      .places = places_of(buffers, by_address)};
  auto placement = locate(key, options);
  key.migrates = std::ranges::any_of(key.places, [&](const wire::Place& place) {
    return place.rails.empty() && migrates({pointer_to(place.address), place.length});
  });
  // No peer's CPU copies with a region that has GPU memory.
  Holdings holdings = placement ? Holdings() : hold(key);
  auto region = enrol(std::move(key), options, std::move(holdings), std::move(placement));
  // Pins that were lent earlier would let peers read what the region keeps from them.
  if (access != Access::none && !allows(access, Access::read)) forget_cached_pins(*region);
  return region;
}

void RegionTable::forget_cached_pins(const LocalRegion& region) noexcept {
  for (const auto& cache : caches_) {
    for (const Part& part : region.descriptor.parts)
      cache->forget({part.address, part.address + part.length});
  }
}

RegionTable::Found RegionTable::find(wire::RegionName name) noexcept {
  const std::lock_guard lock(mutex_);
  const auto found = live_.find(name.id);
  const bool named = found != live_.end();
  if (named &&
      (name.generation == 0 || name.generation == found->second->descriptor.key.generation)) {
    return {.region = found->second};
  }
  if (name.generation == 0) return {.status = Status::unknown_region};
  if (name.generation - first_generation_ >= generations_) return {.status = Status::foreign_key};
  return {.status = named ? Status::stale_key : Status::revoked};
}

// Acquire: pairs with DirectoryEntry::count().
RegionCounts RegionTable::counts(const LocalRegion& region) noexcept {
  const std::lock_guard lock(mutex_);
  const auto& counts = region.entry_->counts;
  return {.writes = counts[0].load(std::memory_order_acquire),
          .reads = counts[1].load(std::memory_order_acquire),
          .atomics = counts[2].load(std::memory_order_acquire)};
}

void RegionTable::revoke(const std::shared_ptr<LocalRegion>& region) noexcept {
  const std::lock_guard lock(mutex_);
  if (!region->live_.exchange(false)) return;
  // Sequentially consistent: either a visitor sees this, or we see that it touches the region.
  region->entry_->key_digest.store(0);
  draining_.insert(live_.extract(region->descriptor.key.id));
  revocations_.fetch_add(1, std::memory_order_release);
}

bool RegionTable::let_go(LocalRegion& region) noexcept {
  const auto touches = [&](const auto& visitor) {
    return visitor->touches(region.descriptor.key_digest);
  };
  if (region.users_.load() != 0 || std::ranges::any_of(visitors_, touches)) return false;
  if (region.entry_ != &region.own_entry_) {
    std::ranges::transform(region.entry_->counts, region.own_entry_.counts.begin(),
                           [](const auto& count) { return count.load(); });
    region.entry_ = &region.own_entry_;
    free_slots_.push_back(region.descriptor.key.slot);
  }
  region.pins.clear();
  // Peers know the keys of cached pins too. A region that gives no rights answers only for those
  // that its own transfers made.
  if (region.descriptor.key.access != Access::none || region.used_caches)
    forget_cached_pins(region);
  region.holdings_ = {};
  return region.quiet_ = true;
}

bool RegionTable::quiet(LocalRegion& region) noexcept {
  const std::lock_guard lock(mutex_);
  if (region.quiet_) return true;
  drop_quiet_remnants();
  if (!let_go(region)) return false;
  auto entry = draining_.equal_range(region.descriptor.key.id).first;
  while (entry->second.get() != &region) ++entry;
  draining_.erase(entry);
  return true;
}

void RegionTable::admit(std::shared_ptr<const Visitor> visitor) {
  const std::lock_guard lock(mutex_);
  visitors_.push_back(std::move(visitor));
}

void RegionTable::adopt(std::unique_ptr<Remnant> remnant) noexcept {
  const std::lock_guard lock(mutex_);
  remnant->next_ = std::move(remnants_);
  remnants_ = std::move(remnant);
  if (on_remnant) on_remnant();
}

void RegionTable::drop_quiet_remnants() noexcept {
  for (std::unique_ptr<Remnant>* at = &remnants_; *at;) {
    if ((*at)->quiet()) {
      *at = std::move((*at)->next_);
    } else {
      at = &(*at)->next_;
    }
  }
}

// A key is given out again as soon as its pin is gone. A visitor that is not using a pin now will
// see the new phase before it next does.
bool RegionTable::drop_forked_pins() noexcept {
  const std::uint32_t phase = os::fork_phase.load();
  const std::lock_guard lock(mutex_);
  if (phase == swept_phase_) return true;
  if (std::ranges::any_of(visitors_, [](const auto& visitor) { return visitor->uses_a_pin(); }))
    return false;
  for (const auto& [id, region] : live_) region->pins.drop_before(phase);
  swept_phase_ = phase;
  return true;
}

bool RegionTable::tidy() noexcept {
  bool done = caches_.empty() || drop_forked_pins();
  for (const auto& cache : caches_) done &= cache->tidy();
  const std::lock_guard lock(mutex_);
  drop_quiet_remnants();
  std::erase_if(visitors_, [](const auto& visitor) { return visitor->has_left(); });
  if (!draining_.empty())
    std::erase_if(draining_, [&](const auto& entry) { return let_go(*entry.second); });
  return done && draining_.empty() && !remnants_;
}

}  // namespace polyrail::memory
