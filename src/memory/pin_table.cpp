#include "memory/pin_table.h"

#include <algorithm>
#include <cerrno>
#include <new>

namespace polyrail::memory {

PinTable::Entry*& PinTable::hint(std::uint64_t address) noexcept {
  const std::uint64_t hash = ((address >> 12U) * 0x9e3779b97f4a7c15U) >> 32U;
  return hints_[hash & (hints_.size() - 1)];
}

PinTable::Entry* PinTable::find(os::Extent extent, Access access) noexcept {
  Entry*& entry = hint(extent.begin);
  if (entry == nullptr || !entry->cached || !entry->extent.contains(extent)) {
    const auto found = by_end_.upper_bound(extent.begin);
    if (found == by_end_.end() || !found->second->extent.contains(extent)) return nullptr;
    entry = found->second;
  }
  return allows(entry->access, access) ? entry : nullptr;
}

void PinTable::merge(os::Extent& extent, Access& access) const noexcept {
  for (auto each = by_end_.upper_bound(extent.begin);
       each != by_end_.end() && each->second->extent.begin < extent.end; ++each) {
    extent = extent.joined(each->second->extent);
    access = access | each->second->access;
  }
}

PinTable::Entry* PinTable::pin(os::Extent extent, Access access, int& error) noexcept {
  try {
    if (spare_.empty()) spare_.push(store_.emplace_back());
  } catch (const std::bad_alloc&) {
    error = ENOMEM;
    return nullptr;
  }
  Entry& entry = *spare_.first();
  error = registrar_.pin(extent.bytes(), access, entry.pin);
  if (error != 0) return nullptr;
  spare_.drop_first();
  entry.extent = extent;
  entry.access = access;
  entry.users = 1;
  ++pins_;
  bytes_ += charge(extent);
  return &entry;
}

void PinTable::cache(Entry& entry) noexcept {
  try {
    if (hints_.size() < 4 * by_end_.size()) hints_.assign(4 * hints_.size(), nullptr);
    by_end_.emplace(entry.extent.end, &entry);
    entry.cached = true;
  } catch (const std::bad_alloc&) {
    // It serves its one user all the same.
  }
}

void PinTable::use(Entry& entry) noexcept {
  ++entry.users;
  entry.unlink();
}

void PinTable::release(Entry& entry) noexcept {
  if (--entry.users != 0) return;
  if (entry.cached) {
    idle_.push(entry);
  } else {
    unpin(entry);
  }
}

void PinTable::unpin(Entry& entry) noexcept {
  registrar_.unpin(entry.pin);
  --pins_;
  bytes_ -= charge(entry.extent);
  entry.unlink();
  spare_.push(entry);
}

void PinTable::drop(Entry& entry) noexcept {
  if (!std::exchange(entry.cached, false)) return;
  by_end_.erase(entry.extent.end);
  if (entry.users == 0) unpin(entry);
}

std::uint64_t PinTable::drop(os::Extent extent) noexcept {
  std::uint64_t count = 0;
  for (auto each = by_end_.upper_bound(extent.begin);
       each != by_end_.end() && each->second->extent.begin < extent.end; ++count) {
    drop(*each++->second);
  }
  return count;
}

bool PinTable::evict() noexcept {
  if (idle_.empty()) return false;
  drop(*idle_.first());
  return true;
}

std::vector<CacheEntry> PinTable::list() const {
  std::vector<CacheEntry> entries;
  entries.reserve(pins_);
  for (const Entry& entry : store_) {
    if (!entry.cached && entry.users == 0) continue;
    entries.push_back({.address = entry.extent.begin,
                       .bytes = entry.extent.size(),
                       .access = entry.access,
                       .users = entry.users});
  }
  std::ranges::sort(entries, {}, &CacheEntry::address);
  return entries;
}

}  // namespace polyrail::memory
