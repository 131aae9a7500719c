#include "memory/registration_cache.h"

#include <fmt/core.h>

#include <cerrno>
#include <new>

#include "base/units.h"

namespace polyrail::memory {
namespace {

constexpr Cost cost_of_a_hit{.fixed = 100};

// The kernel merges no new mapping into a watched one, and by default allows a process 65,530.
constexpr std::size_t most_watched_mappings = 16384;

// A pin for reading takes a page as it is, even the zero page or one shared with a forked process.
// The next store would then move the application to a copy, and nothing tells of that.
constexpr bool pins_shared_pages(Access access) noexcept { return allows(Access::read, access); }

}  // namespace

RegistrationCache::RegistrationCache(Registrar& registrar, const UnmapMonitor& monitor,
                                     const Bounds& bounds)
    : registrar_(registrar),
      monitor_(&monitor),
      bounds_(bounds),
      detail_(
          fmt::format("up to {} entries and {}, aligned to {}", bounds.entries,
                      bounds.bytes == UINT64_MAX ? "any size" : units::format_size(bounds.bytes),
                      units::format_size(bounds.alignment))),
      table_(registrar) {}

RegistrationCache::RegistrationCache(Registrar& registrar, std::string why_not)
    : registrar_(registrar), detail_(std::move(why_not)), table_(registrar) {}

Registration RegistrationCache::acquire(Checkpoint checkpoint, ConstBytes buffer, Access access,
                                        int& error) noexcept {
  const os::Extent extent = os::Extent::of(buffer);
  // While a change is on its way to the log, any entry may be stale, and so may `watched_`.
  const bool settled = checkpoint.settled_;
  const std::lock_guard lock(mutex_);
  catch_up();
  error = 0;
  if (PinTable::Entry* const entry = settled ? table_.find(extent, access) : nullptr) {
    ++hits_;
    PinTable::use(*entry);
    return {*this, entry};
  }
  ++misses_;
  // Watching comes before pinning, so that no change can fall between the two.
  const std::optional<os::Extent> watched = settled ? watch(extent) : std::nullopt;
  PinTable::Entry* const entry = watched ? pin_widened(extent, access, *watched) : nullptr;
  return {*this,
          entry != nullptr ? entry : pin_exactly(extent, access, watched.has_value(), error)};
}

Cost RegistrationCache::cost(ConstBytes buffer, Access access) noexcept {
  const std::lock_guard lock(mutex_);
  catch_up();
  const bool cached = table_.find(os::Extent::of(buffer), access) != nullptr;
  return cached ? cost_of_a_hit : registrar_.facts().cost;
}

void RegistrationCache::tidy() noexcept {
  const std::lock_guard lock(mutex_);
  catch_up();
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

void RegistrationCache::release(PinTable::Entry& entry, bool unpin) noexcept {
  const std::lock_guard lock(mutex_);
  if (unpin && entry.users == 1) table_.drop(entry);
  table_.release(entry);
}

void RegistrationCache::catch_up() noexcept {
  if (monitor_ == nullptr) return;
  monitor_->catch_up(cursor_, [this](const os::MemoryChange& change) { invalidate(change); });
}

void RegistrationCache::invalidate(const os::MemoryChange& change) noexcept {
  invalidations_ += table_.drop(change.extent);
  if (!change.discard) forget_watches(change.extent);
}

void RegistrationCache::forget_watches(os::Extent extent) noexcept {
  auto each = watched_.upper_bound(extent.begin);
  while (each != watched_.end() && each->second.begin < extent.end) each = watched_.erase(each);
}

// Returns watched memory around `buffer`. Mappings are watched whole: a watch on a part would split
// one in two, and the application could no longer grow it with mremap.
std::optional<os::Extent> RegistrationCache::watch(os::Extent buffer) noexcept {
  const auto known = watched_.upper_bound(buffer.begin);
  if (known != watched_.end() && known->second.contains(buffer)) return known->second;
  if (watched_.size() >= most_watched_mappings) return std::nullopt;

  // The pages of a file, or of shared memory, can be taken away without a change to any mapping.
  const std::optional<os::Mappings> before = os::mappings_around(buffer);
  if (!before || !before->anonymous || !monitor_->watch(before->extent)) return std::nullopt;
  // Another thread may have unmapped its own part of them meanwhile.
  const std::optional<os::Mappings> after = os::mappings_around(buffer);
  if (!after) return std::nullopt;

  forget_watches(after->extent);
  try {
    watched_.emplace(after->extent.end, after->extent);
  } catch (const std::bad_alloc&) {
    // The next miss asks the kernel again.
  }
  return after->extent;
}

// Null if that is refused, which is no error yet.
PinTable::Entry* RegistrationCache::pin_widened(os::Extent buffer, Access access,
                                                os::Extent watched) noexcept {
  os::Extent wide = buffer.aligned(bounds_.alignment).within(watched);
  if (monitor_->ever_discarded(wide)) wide = buffer.aligned(os::page_bytes());
  table_.merge(wide, access);
  if (table_.charge(wide) > bounds_.bytes) return nullptr;
  if (pins_shared_pages(access) && !os::unshare_pages(wide)) return nullptr;

  table_.drop(wide);
  int error = 0;
  PinTable::Entry* const entry = make_room(wide) ? table_.pin(wide, access, error) : nullptr;
  if (entry != nullptr) table_.cache(*entry);
  return entry;
}

PinTable::Entry* RegistrationCache::pin_exactly(os::Extent buffer, Access access, bool watched,
                                                int& error) noexcept {
  bool keep = watched;
  if (pins_shared_pages(access)) {
    // A region needs this even if it is not cached. In a shared file it would only dirty pages.
    const auto is_private = [&] {
      const std::optional<os::Mappings> mappings = os::mappings_around(buffer);
      return mappings && mappings->copied_on_write;
    };
    keep &= (watched || is_private()) && os::unshare_pages(buffer);
  }
  keep &= table_.charge(buffer) <= bounds_.bytes;
  if (keep) table_.drop(buffer);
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
