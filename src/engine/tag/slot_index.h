// A hash table that holds only 32-bit indexes. Their keys lie in whatever they index, so each call
// is given a function from an index to its key.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "engine/tag/key.h"

namespace polyrail::engine {

class SlotIndex {
 public:
  using Index = std::uint32_t;
  static constexpr Index none = UINT32_MAX;

  template <typename KeyOf>
  [[nodiscard]] Index find(const Key& key, KeyOf key_of) const noexcept {
    return cells_.empty() ? none : cells_[place_of(key, key_of)];
  }

  // Makes room for one more key.
  template <typename KeyOf>
  void reserve(KeyOf key_of) {
    if (4 * (keys_ + 1) <= 3 * cells_.size()) return;
    const std::vector<Index> old =
        std::exchange(cells_, std::vector<Index>(cells_.size() + (cells_.size() / 2) + 16, none));
    for (const Index index : old) {
      if (index != none) cells_[place_of(key_of(index), key_of)] = index;
    }
  }

  // Gives the key this index, or with `none` removes it. A new key needs reserve() first.
  template <typename KeyOf>
  void set(const Key& key, Index index, KeyOf key_of) noexcept {
    const std::size_t place = place_of(key, key_of);
    if (std::exchange(cells_[place], index) == none) ++keys_;
    if (index == none) close_gap(place, key_of);
  }

 private:
  [[nodiscard]] std::size_t home_of(const Key& key) const noexcept {
    return ((hash_of(key) >> 32U) * cells_.size()) >> 32U;
  }
  [[nodiscard]] std::size_t after(std::size_t place) const noexcept {
    return place + 1 != cells_.size() ? place + 1 : 0;
  }
  [[nodiscard]] std::size_t distance(std::size_t from, std::size_t to) const noexcept {
    return to >= from ? to - from : to + cells_.size() - from;
  }

  // Returns the key's cell, or the empty one where the key would go.
  template <typename KeyOf>
  [[nodiscard]] std::size_t place_of(const Key& key, KeyOf key_of) const noexcept {
    std::size_t place = home_of(key);
    while (cells_[place] != none && key_of(cells_[place]) != key) place = after(place);
    return place;
  }

  // Moves back each later key that a search would no longer reach across the gap.
  template <typename KeyOf>
  void close_gap(std::size_t gap, KeyOf key_of) noexcept {
    --keys_;
    for (std::size_t place = after(gap); cells_[place] != none; place = after(place)) {
      if (distance(home_of(key_of(cells_[place])), place) < distance(gap, place)) continue;
      cells_[gap] = std::exchange(cells_[place], none);
      gap = place;
    }
  }

  std::vector<Index> cells_;
  std::size_t keys_ = 0;
};

// These links place a slot in a circular list. Below, `links_of` gives them by the slot's index.
struct SlotLinks {
  SlotIndex::Index older = SlotIndex::none;
  SlotIndex::Index newer = SlotIndex::none;
};

template <typename LinksOf>
void append_slot(SlotIndex::Index& first, SlotIndex::Index slot, LinksOf links_of) noexcept {
  if (first == SlotIndex::none) first = slot;
  const SlotIndex::Index last = first != slot ? std::exchange(links_of(first).older, slot) : slot;
  links_of(last).newer = slot;
  links_of(slot) = {.older = last, .newer = first};
}

template <typename LinksOf>
void unlink_slot(SlotIndex::Index& first, SlotIndex::Index slot, LinksOf links_of) noexcept {
  const SlotLinks links = links_of(slot);
  links_of(links.older).newer = links.newer;
  links_of(links.newer).older = links.older;
  if (first == slot) first = links.newer != slot ? links.newer : SlotIndex::none;
}

}  // namespace polyrail::engine
