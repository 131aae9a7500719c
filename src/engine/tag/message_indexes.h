// Finds the earliest stored message that fits a receive, at the same cost however many there are.
//
// Messages are mostly taken from the front, so an index is built only once a search has had to go
// further, and only for that receive's pattern. MPI uses few of them.
#pragma once

#include <algorithm>
#include <deque>
#include <list>
#include <new>

#include "engine/tag/slot_index.h"

namespace polyrail::engine {

// A search looks at this many messages from the front before it turns to an index.
inline constexpr int messages_searched = 8;

// The store numbers its messages by slot. It has key_at(slot), and first() and next(slot) to go
// through them in order.
class MessageIndexes {
 public:
  using Slot = SlotIndex::Index;

  [[nodiscard]] bool empty() const noexcept { return indexes_.empty(); }
  void clear() noexcept { indexes_.clear(); }

  template <typename Store>
  Slot find(const Store& store, const Key& wanted, std::uint64_t ignore) noexcept {
    const Pattern pattern = pattern_of(wanted, ignore);
    if (const Index* const index = need_index(store, pattern))
      return index->earliest.find(pattern.reduce(wanted), index->keys(store));
    Slot slot = store.first();
    for (; slot != SlotIndex::none && !fits(wanted, ignore, store.key_at(slot)); ++searched_)
      slot = store.next(slot);
    return slot;
  }

  // Adds a message to every index. If memory runs out, the indexes are dropped, and built afresh
  // when they are next needed.
  template <typename Store>
  void add(const Store& store, Slot slot) noexcept {
    try {
      for (Index& index : indexes_) index.add(store, slot);
    } catch (const std::bad_alloc&) {
      clear();
    }
  }

  template <typename Store>
  void remove(const Store& store, Slot slot) noexcept {
    for (Index& index : indexes_) index.remove(store, slot);
  }

 private:
  // With so many indexes, further patterns are searched in order. Once that has cost about as much
  // as building an index, the oldest one for a masked pattern makes way.
  static constexpr std::size_t most_indexes = 8;
  static constexpr std::size_t searches_per_insertion = 32;

  struct Index {
    Pattern pattern;
    SlotIndex earliest{};
    std::deque<SlotLinks> same_key{};  // by slot

    template <typename Store>
    [[nodiscard]] auto keys(const Store& store) const noexcept {
      return [this, &store](Slot slot) { return pattern.reduce(store.key_at(slot)); };
    }
    [[nodiscard]] auto links() noexcept {
      return [this](Slot slot) -> SlotLinks& { return same_key[slot]; };
    }

    template <typename Store>
    void add(const Store& store, Slot slot) {
      if (slot >= same_key.size()) same_key.resize(slot + std::size_t{1});
      earliest.reserve(keys(store));
      const Key key = keys(store)(slot);
      Slot first = earliest.find(key, keys(store));
      append_slot(first, slot, links());
      if (first == slot) earliest.set(key, slot, keys(store));
    }

    template <typename Store>
    void remove(const Store& store, Slot slot) noexcept {
      const Key key = keys(store)(slot);
      Slot first = earliest.find(key, keys(store));
      unlink_slot(first, slot, links());
      earliest.set(key, first, keys(store));
    }
  };

  // Finds or builds the pattern's index. Returns null if there is no place or no memory for it.
  template <typename Store>
  const Index* need_index(const Store& store, const Pattern& pattern) noexcept {
    const auto found = std::ranges::find(indexes_, pattern, &Index::pattern);
    if (found != indexes_.end()) return &*found;
    try {
      if (indexes_.size() == most_indexes) {
        if (pattern.ignore != 0 &&
            searched_ < searches_per_insertion * indexes_.back().same_key.size())
          return nullptr;
        searched_ = 0;
        indexes_.erase(std::ranges::find_if(
            indexes_, [](const Index& each) { return each.pattern.ignore != 0; }));
      }
      Index index{.pattern = pattern};
      for (Slot slot = store.first(); slot != SlotIndex::none; slot = store.next(slot))
        index.add(store, slot);
      return &indexes_.emplace_back(std::move(index));
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
  }

  std::list<Index> indexes_;
  std::size_t searched_ = 0;  // messages that were looked at in order, for want of an index
};

}  // namespace polyrail::engine
