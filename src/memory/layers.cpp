#include "memory/layers.h"

namespace polyrail::memory {
namespace {

// Makes each layer a buffer, in which the layout's start is an offset.
bool place_in_buffers(Layout& layout, Space space, BufferOrder order) {
  if (layout.layers > (order.empty() ? space.size() : order.size())) return false;
  layout.layer_starts.resize(layout.layers);
  layout.lowest = UINT64_MAX;
  layout.highest = 0;
  for (std::size_t layer = 0; layer < layout.layers; ++layer) {
    const std::size_t index = order.empty() ? layer : order[layer];
    if (index >= space.size() || layout.start + layout.pages_to > space[index].length) return false;
    const std::uint64_t start = layout.layer_starts[layer] = space[index].start + layout.start;
    layout.lowest = std::min(layout.lowest, start + layout.pages_from);
    layout.highest = std::max(layout.highest, start + layout.pages_to);
  }
  return true;
}

// Whether each page holds its own layers. Buffers then divide the pages, and not the layers.
bool has_layers_within_pages(const Layout& layout) noexcept {
  return ((layout.layers - 1) * layout.layer_stride) + layout.piece_bytes <= layout.page_stride;
}

// Each layer's pages must stay in the buffer where the layer starts, and the stride must divide a
// buffer that layers share, and lead to the same place in every buffer.
bool stride_fits(Layout& layout, Space space) noexcept {
  const std::uint64_t stride = layout.layer_stride;
  const Part* const first = find_part(space, layout.start);
  const Part* previous = nullptr;
  bool one_each = true;
  for (std::uint64_t layer = 0; layer < layout.layers; ++layer) {
    const std::uint64_t start = layout.layer_start(layer);
    const Part* const part = find_part(space, start);
    if (part == nullptr || !part->holds(start + layout.pages_to - 1)) return false;
    if (part == previous
            ? part->length % stride != 0
            : (start - part->start) % stride != (layout.start - first->start) % stride) {
      return false;
    }
    one_each &= static_cast<std::uint64_t>(part - first) == layer;
    previous = part;
  }
  if (!one_each) layout.spread.buffer_bytes = first->length;
  return true;
}

// The size of our own layers, given as the stride of a pool half or twice as large, cuts no buffer.
// It shows only in that the two sides are not alike. A side with more layers than buffers, though,
// cannot be meant to have one for each.
bool are_alike(const Spread& one, const Spread& other, std::uint64_t layers) noexcept {
  if (one.buffer_bytes == other.buffer_bytes) return true;
  if (one.buffer_bytes != 0 && other.buffer_bytes != 0) return false;
  return layers > (one.buffer_bytes != 0 ? one : other).buffers;
}

}  // namespace

bool place_any(Layout& layout, Space space, BufferOrder order) {
  if (layout.pages.empty() || layout.layers == 1) return lies_in(layout, space);
  layout.spread = {.buffers = space.size()};
  bool fits = false;
  if (layout.layers_are_buffers()) {
    fits = place_in_buffers(layout, space, order);
  } else if (space.size() <= 1 || has_layers_within_pages(layout)) {
    fits = lies_in(layout, space);
  } else {
    fits = stride_fits(layout, space);
  }
  return fits && (layout.counterpart.buffers == 0 ||
                  are_alike(layout.spread, layout.counterpart, layout.layers));
}

}  // namespace polyrail::memory
