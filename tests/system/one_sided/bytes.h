// Making and checking the bytes that a transfer should leave.
#pragma once

#include <cstring>

#include "support/side.h"

namespace polyrail::test {

// Long enough for a small operation to overtake, if it may.
inline constexpr std::size_t slow = sanitized ? mib : 4 * mib;

inline void copy(ConstBytes from, Bytes to, std::size_t at = 0) {
  if (!from.empty()) std::memcpy(to.subspan(at, from.size()).data(), from.data(), from.size());
}

inline bool same(ConstBytes one, ConstBytes other) {
  return one.size() == other.size() && std::memcmp(one.data(), other.data(), one.size()) == 0;
}

// The plain loop that a paged transfer stands for.
inline void copy_pages(ConstBytes from, const PageGrid& from_grid, PageList from_pages, Bytes to,
                       const PageGrid& to_grid, PageList to_pages, const PageLayout& layout) {
  const auto start = [&](const PageGrid& grid, std::size_t layer, std::uint64_t number) {
    return grid.start + (layer * grid.layer_stride) +
           (number * (grid.page_stride == 0 ? layout.page_bytes : grid.page_stride));
  };
  for (std::size_t layer = 0; layer < layout.layers; ++layer) {
    for (std::size_t i = 0; i < from_pages.size(); ++i) {
      copy(from.subspan(start(from_grid, layer, from_pages[i]), layout.page_bytes), to,
           start(to_grid, layer, to_pages[i]));
    }
  }
}

// Quicker to notice a missing end than a reading from the front, which a copy can keep ahead of.
inline bool arrived(ConstBytes bytes, std::uint64_t seed) {
  return (bytes.size() < 8 || !blank(bytes.last(8))) && holds(bytes, seed);
}

}  // namespace polyrail::test
