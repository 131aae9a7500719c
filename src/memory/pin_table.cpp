#include "memory/pin_table.h"

#include <algorithm>
#include <cerrno>
#include <new>

namespace polyrail::memory {

PinTable::Entry* PinTable::covering(os::Extent extent, Access access) noexcept {
  const Index& index = index_of(access);
  if (index.empty()) return nullptr;
  const std::uint64_t page = extent.begin >> 12U;
  // Fibonacci hashing, whose top bits spread any regular stride evenly.
  const std::uint64_t hash = (page * 0x9e3779b97f4a7c15U) >> 32U;
  Hints& hints = hints_[(hash * hints_.size()) >> 32U];
  for (const Hint& hint : hints) {
    if (hint.page != static_cast<std::uint32_t>(page)) continue;
    Entry& entry = store_[hint.entry];
    if (entry.cached && entry.extent.contains(extent) && &index_of(entry.access) == &index)
      return &entry;
  }
  const auto found = index.upper_bound(extent.begin);
  if (found == index.end() || !found->second->extent.contains(extent)) return nullptr;
  std::shift_right(hints.begin(), hints.end(), 1);
  hints[0] = {static_cast<std::uint32_t>(page), found->second->index};
  return found->second;
}

PinTable::Entry* PinTable::find(os::Extent extent, Access access) noexcept {
  Entry* const entry = covering(extent, access);
  return entry != nullptr && allows(entry->access, access) ? entry : nullptr;
}

void PinTable::merge(os::Extent& extent, Access& access) const noexcept {
  for (auto each = merged_.upper_bound(extent.begin);
       each != merged_.end() && each->second->extent.begin < extent.end; ++each) {
    extent = extent.joined(each->second->extent);
    access = access | each->second->access;
  }
}

PinTable::Entry* PinTable::pin(os::Extent extent, Access access, int& error) noexcept {
  try {
    if (spare_.empty()) {
      spare_.push(store_.emplace_back());
      store_.back().index = static_cast<std::uint32_t>(store_.size() - 1);
    }
  } catch (const std::bad_alloc&) {
    error = ENOMEM;
    return nullptr;
  }
  Entry& entry = *spare_.first();
  error = registrar_.pin(extent.bytes(), access, entry.pin);
  if (error != 0) return nullptr;
  spare_.pop();
  entry.extent = extent;
  entry.access = access;
  entry.users = 1;
  entry.borrowers = {};
  ++pins_;
  bytes_ += charge(extent);
  return &entry;
}

void PinTable::cache(Entry& entry) noexcept {
  try {
    if (2 * hints_.size() < merged_.size() + exact_.size()) hints_.assign(2 * hints_.size(), {});
    index_of(entry.access).emplace(entry.extent.end, &entry);
    entry.cached = true;
  } catch (const std::bad_alloc&) {
    // The entry serves its one user all the same.
  }
}

void PinTable::release(Entry& entry) noexcept {
  if (--entry.users != 0) return;
  if (!entry.cached) return unpin(entry);
  released_[released_count_++] = &entry;
  if (released_count_ == released_.size()) order_released();
}

void PinTable::order_released() noexcept {
  for (Entry* const entry : std::span(released_).first(std::exchange(released_count_, 0))) {
    if (!entry->cached) continue;
    entry->unlink();
    by_release_.push(*entry);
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
  index_of(entry.access).erase(entry.extent.end);
  if (entry.users == 0) unpin(entry);
}

std::uint64_t PinTable::drop(os::Extent extent) noexcept {
  return drop(merged_, extent) + drop(exact_, extent);
}

std::uint64_t PinTable::drop(Index& index, os::Extent extent) noexcept {
  std::uint64_t count = 0;
  for (auto each = index.upper_bound(extent.begin);
       each != index.end() && each->second->extent.begin < extent.end; ++count) {
    drop(*each++->second);
  }
  return count;
}

bool PinTable::evict() noexcept {
  order_released();
  while (Entry* const entry = by_release_.pop()) {
    if (entry->users != 0) continue;  // its release lists it again
    drop(*entry);
    return true;
  }
  return false;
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
