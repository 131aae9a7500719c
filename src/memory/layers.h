// Finds the layers of a paged transfer among one side's buffers. docs/one-sided.md has the rules.
#pragma once

#include <cstddef>
#include <span>

#include "memory/walk.h"

namespace polyrail::memory {

// For each buffer that was exposed, the index of its part, or SIZE_MAX if it was empty.
using BufferOrder = std::span<const std::size_t>;

// Places the layers of a measured layout in the space, in place of any earlier one, and returns
// whether every byte then lies where it may. An empty order is that of the parts.
[[nodiscard]] bool place(Layout& layout, Space space, BufferOrder order = {});

// Lets `there` check that its stride suits it as well as it suits `here`, which has been placed.
void compare_strides(const Layout& here, Layout& there) noexcept;

}  // namespace polyrail::memory
