#include "memory/registration_cache.h"

#include <fmt/core.h>

#include <cerrno>

#include "base/units.h"
#include "memory/gpu_pins.h"
#include "memory/pin_safety.h"

namespace polyrail::memory {
namespace {

constexpr Cost cost_of_a_hit{.fixed = 100};

}  // namespace

RegistrationCache::RegistrationCache(Registrar& registrar, UnmapMonitor& monitor,
                                     const Bounds& bounds)
    : registrar_(registrar),
      monitor_(&monitor),
      bounds_(bounds),
      detail_(
          fmt::format("up to {} entries and {}, aligned to {}", bounds.entries,
                      bounds.bytes == UINT64_MAX ? "any size" : units::format_size(bounds.bytes),
                      units::format_size(bounds.alignment))),
      table_(registrar),
      watches_(monitor) {
  if (registrar.facts().spoilt_by_fork) canary_.emplace();
}

RegistrationCache::RegistrationCache(Registrar& registrar, std::string why_not)
    : registrar_(registrar), detail_(std::move(why_not)), table_(registrar) {}

Registration RegistrationCache::acquire(ConstBytes buffer, Access access, int& error,
                                        Borrower peer) noexcept {
  const os::Extent extent = os::Extent::of(buffer);
  const bool exact = table_.is_exact(access);
  const std::lock_guard lock(mutex_);
  error = 0;
  // Watching comes before pinning, so that no change can fall between the two.
  const std::optional<os::Extent> watched = watch(extent);
  PinTable::Entry* entry = watched ? table_.find(extent, access) : nullptr;
  if (entry != nullptr && (!exact || entry->borrowers.admit(entry->extent, extent, peer))) {
    ++hits_;
    PinTable::use(*entry);
    return {*this, entry};
  }
  ++misses_;
  if (!watched) error = vet_brief_pin(extent, access);
  if (error != 0) return {};
  entry = watched && !exact ? pin_widened(extent, access, *watched) : nullptr;
  if (entry == nullptr)
    entry = pin_exactly(extent, access, watched && make_pages_own(extent, access), error);
  if (entry != nullptr && exact) entry->borrowers.admit(extent, extent, peer);
  return {*this, entry};
}

Registration RegistrationCache::hold(ConstBytes buffer, Access access, int& error) noexcept {
  error = vet_lasting_pin(os::Extent::of(buffer), access);
  return error == 0 ? hold_own(buffer, access, error) : Registration();
}

Registration RegistrationCache::hold_own(ConstBytes buffer, Access access, int& error) noexcept {
  const std::lock_guard lock(mutex_);
  catch_up();
  return {*this, pin_exactly(os::Extent::of(buffer), access, false, error)};
}

Cost RegistrationCache::cost(ConstBytes buffer, Access access) noexcept {
  const std::lock_guard lock(mutex_);
  catch_up();
  const bool cached = table_.find(os::Extent::of(buffer), access) != nullptr;
  return cached ? cost_of_a_hit : registrar_.facts().cost;
}

bool RegistrationCache::tidy() noexcept {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock) catch_up();
  return lock.owns_lock();
}

void RegistrationCache::forget(os::Extent extent) noexcept {
  if (GpuPins* const gpu = registrar_.gpu_pins()) gpu->forget(extent);
  const std::lock_guard lock(mutex_);
  table_.drop(extent);
}

std::string RegistrationCache::explain(std::size_t bytes, bool on_gpu, int error) const {
  const std::string_view objection = explain_objection(error);
  return objection.empty() ? registrar_.explain(bytes, on_gpu, error) : std::string(objection);
}

CacheInfo RegistrationCache::describe() {
  const std::lock_guard lock(mutex_);
  catch_up();
  return {.name = std::string(registrar_.facts().name),
          .enabled = monitor_ != nullptr,
          .detail = detail_,
          .hits = hits_,
          .misses = misses_,
          .evictions = evictions_,
          .invalidations = invalidations_,
          .entries = table_.list()};
}

void RegistrationCache::release(PinTable::Entry& entry) noexcept {
  const std::lock_guard lock(mutex_);
  table_.release(entry);
}

void RegistrationCache::catch_up() noexcept {
  if (monitor_ == nullptr) return;
  monitor_->catch_up(cursor_, [this](const os::MemoryChange& change) { invalidate(change); });
}

void RegistrationCache::invalidate(const os::MemoryChange& change) noexcept {
  invalidations_ += table_.drop(change.extent);
  if (watches_ && !change.discard) watches_->forget(change.extent);
}

// Returns watched memory around `buffer`, and leaves no stale entry for the buffer if it does.
std::optional<os::Extent> RegistrationCache::watch(os::Extent buffer) noexcept {
  if (!watches_) return std::nullopt;
  if (canary_ && canary_->saw_a_fork()) invalidations_ += table_.drop(os::all_addresses);
  // The first keeps the kernel from being asked about memory that is known to be gone. Only the
  // second is sure to show all that came before its answer.
  catch_up();
  const Watches::Found found = watches_->ensure(buffer);
  catch_up();
  if (found.state == os::Watch::missing) invalidations_ += table_.drop(buffer);
  return found.state == os::Watch::kept ? std::optional(found.mappings) : std::nullopt;
}

// Null if that is refused, which is no error yet.
PinTable::Entry* RegistrationCache::pin_widened(os::Extent buffer, Access access,
                                                os::Extent watched) noexcept {
  os::Extent wide = buffer.aligned(bounds_.alignment).within(watched);
  if (monitor_->ever_discarded(wide)) wide = buffer.aligned(os::page_bytes());
  table_.merge(wide, access);
  if (table_.charge(wide) > bounds_.bytes) return nullptr;
  if (!make_pages_own(wide, access)) return nullptr;

  table_.displace(wide, access);
  int error = 0;
  PinTable::Entry* const entry = make_room(wide) ? table_.pin(wide, access, error) : nullptr;
  if (entry != nullptr) table_.cache(*entry);
  return entry;
}

PinTable::Entry* RegistrationCache::pin_exactly(os::Extent buffer, Access access, bool keep,
                                                int& error) noexcept {
  keep &= table_.charge(buffer) <= bounds_.bytes;
  if (keep) table_.displace(buffer, access);
  keep &= make_room(buffer);

  PinTable::Entry* entry = table_.pin(buffer, access, error);
  // Twice as many go each time, since a refused pin can take as long as one that works.
  for (std::uint64_t batch = 1; error == ENOMEM && evict(batch); batch *= 2) {
    entry = table_.pin(buffer, access, error);
  }
  if (entry != nullptr && keep) table_.cache(*entry);
  return entry;
}

// False if one more pin is beyond the bounds, even so.
bool RegistrationCache::make_room(os::Extent extent) noexcept {
  const std::uint64_t charge = table_.charge(extent);
  if (charge > bounds_.bytes) return false;
  while (table_.pins() >= bounds_.entries || table_.bytes() > bounds_.bytes - charge) {
    if (!evict(1)) return false;
  }
  return true;
}

bool RegistrationCache::evict(std::uint64_t most) noexcept {
  std::uint64_t count = 0;
  while (count < most && table_.evict()) ++count;
  evictions_ += count;
  return count != 0;
}

}  // namespace polyrail::memory
