#include "device/handle_cache.h"

#include <fmt/core.h>

#include <algorithm>

namespace polyrail::device {
namespace {

// Two runs of VMM pieces can overlap and both be live. Any other two allocations cannot.
bool is_replaced(const wire::RailKey& old, const wire::RailKey& now) noexcept {
  if (old == now || old.base + old.length <= now.base) return false;
  const bool runs = old.kind == wire::rail_key::gpu_descriptors && old.kind == now.kind;
  return !runs || (old.base == now.base && old.length == now.length);
}

}  // namespace

class HandleCache::Lock : Immovable {
 public:
  explicit Lock(HandleCache& cache) : cache_(cache) { cache_.mutex_.lock(); }
  ~Lock() {
    std::unique_ptr<Mapping> closing = std::move(cache_.closing_);
    cache_.mutex_.unlock();
    while (closing) closing = std::move(closing->next_to_close);
  }

 private:
  HandleCache& cache_;
};

void HandleCache::close(Entry& entry) noexcept {
  entry.mapping->next_to_close = std::move(closing_);
  closing_ = std::move(entry.mapping);
  --open_;
}

void HandleCache::end_idleness(Entry& entry) noexcept {
  if (entry.users == 0 && !entry.name.exposed) idle_bytes_ -= entry.name.allocation.length;
  entry.idle_since = never;
  leave<Idle>(entry);
}

void HandleCache::trim_idle_bytes(const Entry& latest) noexcept {
  for (const Entry* entry = idle_.first(); idle_bytes_ > most_idle_bytes && entry != &latest;) {
    const Name& name = std::exchange(entry, idle_.next(*entry))->name;
    if (name.exposed) continue;
    drop(entries_.find(key_of(name)));
    ++counts_.evictions;
  }
}

HandleCache::Key HandleCache::key_of(const Name& name) noexcept {
  return {name.owner, name.allocation.base, name.allocation.length, name.device};
}

// The caller must not hold the mutex, since a throw here releases the entry.
Hold HandleCache::hold(std::shared_ptr<Entry> entry) {
  const Mapping* const mapping = entry->mapping.get();
  return {mapping, [this, held = std::move(entry)](const Mapping*) { release(*held); }};
}

void HandleCache::release(Entry& entry) noexcept {
  const Lock lock(*this);
  if (--entry.users != 0) return;
  if (entry.kept) {
    idle_.push(entry);
    if (!entry.name.exposed) {
      idle_bytes_ += entry.name.allocation.length;
      trim_idle_bytes(entry);
    }
    trim_to(bound_);
  } else {
    close(entry);
  }
}

HandleCache::Entries::iterator HandleCache::drop(Entries::iterator at) noexcept {
  Entry& entry = *at->second;
  entry.kept = false;
  end_idleness(entry);
  if (entry.users == 0) {
    close(entry);
  }
  return entries_.erase(at);
}

// Drops the owner's entries that pass `test`, among those whose base lies from `from` up to `to`.
// Returns how many it dropped.
template <typename Test>
std::uint64_t HandleCache::drop_each(std::uint64_t owner, std::uint64_t from, std::uint64_t to,
                                     Test test) noexcept {
  const std::size_t before = entries_.size();
  auto at = entries_.lower_bound({.owner = owner, .base = from});
  while (at != entries_.end() && at->first.owner == owner && at->first.base < to) {
    at = test(*at->second) ? drop(at) : std::next(at);
  }
  return before - entries_.size();
}

bool HandleCache::trim_to(std::uint64_t count) noexcept {
  const std::uint64_t before = counts_.evictions;
  for (; entries_.size() > count && !idle_.empty(); ++counts_.evictions) {
    drop(entries_.find(key_of(idle_.first()->name)));
  }
  return counts_.evictions != before;
}

Hold HandleCache::find(const Name& name) {
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(key_of(name));
  if (found == entries_.end() || found->second->name.allocation != name.allocation) {
    return nullptr;
  }
  std::shared_ptr<Entry> entry = found->second;
  ++counts_.hits;
  end_idleness(*entry);
  ++entry->users;
  entry->name.exposed |= name.exposed;
  lock.unlock();
  return hold(std::move(entry));
}

void HandleCache::prepare(const Name& name) noexcept {
  const Lock lock(*this);
  const wire::RailKey& wanted = name.allocation;
  ++counts_.misses;
  counts_.invalidations +=
      drop_each(name.owner, 0, wanted.base + wanted.length,
                [&](const Entry& old) { return is_replaced(old.name.allocation, wanted); });
  if (bound_ != 0) trim_to(bound_ - 1);
}

Hold HandleCache::add(const Name& name, std::unique_ptr<Mapping> mapping) {
  auto entry = std::make_shared<Entry>();
  entry->name = name;
  entry->mapping = std::move(mapping);
  entry->users = 1;
  {
    const Lock lock(*this);
    entry->kept = bound_ != 0 && entries_.emplace(key_of(name), entry).second;
    ++open_;
    trim_to(bound_);
    counts_.peak_entries = std::max(counts_.peak_entries, open_);
  }
  return hold(std::move(entry));
}

void HandleCache::forget(std::uint64_t owner) noexcept {
  const Lock lock(*this);
  drop_each(owner, 0, UINT64_MAX, [](const Entry&) { return true; });
}

void HandleCache::forget(std::uint64_t owner, const wire::RailKey& allocation) noexcept {
  const Lock lock(*this);
  drop_each(owner, allocation.base, allocation.base + 1,
            [&](const Entry& kept) { return kept.name.allocation == allocation; });
}

bool HandleCache::expire(std::uint64_t owner, Time now) noexcept {
  const Lock lock(*this);
  bool more = false;
  counts_.evictions += drop_each(owner, 0, UINT64_MAX, [&](Entry& entry) {
    if (entry.name.exposed) return false;
    if (entry.users == 0) entry.idle_since = std::min(entry.idle_since, now);
    const bool expired = entry.idle_since <= now - idle_life;
    more |= !expired;
    return expired;
  });
  return more;
}

bool HandleCache::evict_idle() noexcept {
  const Lock lock(*this);
  return trim_to(0);
}

CacheInfo HandleCache::describe() {
  const Lock lock(*this);
  CacheInfo info = counts_;
  info.name = "cuda_ipc";
  info.enabled = bound_ != 0;
  info.detail = info.enabled ? fmt::format("up to {} handles", bound_)
                             : "POLYRAIL_CUDA_HANDLES is 0, or POLYRAIL_CACHE is off";
  for (const auto& [key, entry] : entries_) {
    info.entries.push_back({.address = key.base,
                            .bytes = key.bytes,
                            .access = Access::read_write,
                            .users = entry->users});
  }
  std::ranges::sort(info.entries, {}, &CacheEntry::address);
  return info;
}

}  // namespace polyrail::device
