// Layouts as tests write them down. The library builds its own in place.
#pragma once

#include "memory/layout.h"

namespace polyrail::test {

inline memory::Layout stretch_layout(std::uint64_t start, std::uint64_t bytes) noexcept {
  return {.start = start, .piece_bytes = bytes};
}

// The layout has its own copy of the list.
inline memory::Layout paged_layout(PageList pages, const PageLayout& layout, const PageGrid& grid) {
  return memory::Layout::paged(memory::PageVector(std::vector(pages.begin(), pages.end())), layout,
                               grid);
}

}  // namespace polyrail::test
