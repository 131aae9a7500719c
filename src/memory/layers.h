// Finds the layers of a paged transfer among one side's buffers. docs/one-sided.md has the rules.
#pragma once

#include <cstddef>
#include <span>

#include "memory/walk.h"

namespace polyrail::memory {

// For each buffer that was exposed, the index of its part, or SIZE_MAX if it was empty.
using BufferOrder = std::span<const std::size_t>;

// Does what place() does, by a search.
[[nodiscard]] bool place_any(Layout& layout, Space space, BufferOrder order);

// Places the layers of a measured layout in the space, in place of any earlier one, and returns
// whether every byte then lies where it may. An empty order is that of the parts.
[[nodiscard]] inline bool place(Layout& layout, Space space, BufferOrder order = {}) {
  return lone_run(layout, space) || place_any(layout, space, order);
}

// Lets `there` check that its stride suits it as well as it suits `here`, which has been placed.
inline void compare_strides(const Layout& here, Layout& there) noexcept {
  if (here.layer_stride == there.layer_stride || here.layers_are_buffers() ||
      there.layers_are_buffers()) {
    there.counterpart = here.spread;
  }
}

}  // namespace polyrail::memory
