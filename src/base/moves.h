// Many short copies to or from scattered places, where the time goes in waiting for memory.
#pragma once

#include <algorithm>
#include <span>

#include "base/bytes.h"

namespace polyrail {

struct Move {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  std::size_t length = 0;
};

// `move_of` gives the Move for an item. The core's own prefetcher cannot guess where the next one
// lies, so its first lines are asked for while the one before is copied.
template <typename Item, typename MoveOf>
void copy_each(std::span<const Item> items, MoveOf move_of) noexcept {
  constexpr std::size_t ahead = 2;
  constexpr std::size_t prefetched_bytes = 1024;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i + ahead < items.size()) {
      const Move later = move_of(items[i + ahead]);
      for (std::size_t at = 0; at < std::min(later.length, prefetched_bytes); at += 64) {
        __builtin_prefetch(later.from + at);
        prefetch_to_write(later.to + at);
      }
    }
    const Move move = move_of(items[i]);
    copy_bytes(move.to, move.from, move.length);
  }
}

}  // namespace polyrail
