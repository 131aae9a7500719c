#include "memory/layout.h"

#include <algorithm>
#include <cstring>

#include "base/bytes.h"

namespace polyrail::memory {
namespace {

// Arithmetic that remembers an overflow.
struct Careful {
  bool overflowed = false;

  std::uint64_t add(std::uint64_t one, std::uint64_t other) noexcept {
    overflowed |= __builtin_add_overflow(one, other, &one);
    return one;
  }
  std::uint64_t times(std::uint64_t one, std::uint64_t other) noexcept {
    overflowed |= __builtin_mul_overflow(one, other, &one);
    return one;
  }
};

struct PageSummary {
  std::uint32_t least = 0;
  std::uint32_t most = 0;
  std::uint32_t neighbours = 0;  // pages that follow the one before them
};

[[gnu::always_inline]] inline PageSummary scan(PageList pages) noexcept {
  std::uint32_t least = pages[0];
  std::uint32_t most = pages[0];
  std::uint32_t neighbours = 0;
  for (std::size_t i = 1; i < pages.size(); ++i) {
    least = std::min(least, pages[i]);
    most = std::max(most, pages[i]);
    neighbours += pages[i] == pages[i - 1] + 1 ? 1 : 0;
  }
  return {least, most, neighbours};
}

// The baseline of x86-64 has no vector instruction for the least or the most.
PageSummary summarise(PageList pages) noexcept {
#if defined(__x86_64__)
  const auto with_avx2 = [](PageList all) __attribute__((target("avx2"))) { return scan(all); };
  if (__builtin_cpu_supports("avx2")) return with_avx2(pages);
#endif
  return scan(pages);
}

void measure_pages(Layout& layout, Careful& careful) {
  const PageList pages = layout.pages.list();
  auto [least, most, neighbours] = summarise(pages);
  if (layout.page_stride != layout.piece_bytes) neighbours = 0;
  layout.runs = (pages.size() - neighbours) * layout.layers;
  layout.bytes = careful.times(pages.size() * layout.layers, layout.piece_bytes);
  layout.pages_from = least * layout.page_stride;
  layout.pages_to = careful.add(careful.times(most, layout.page_stride), layout.piece_bytes);
  layout.lowest = layout.start + layout.pages_from;
  layout.highest = careful.add(careful.add(layout.start, layout.pages_to),
                               careful.times(layout.layers - 1, layout.layer_stride));
}

void measure_extents(Layout& layout, Careful& careful) {
  layout.lowest = UINT64_MAX;
  layout.highest = layout.bytes = 0;
  for (const Layout::Extent& extent : layout.extents) {
    careful.overflowed |= extent.until <= layout.bytes;
    layout.lowest = std::min(layout.lowest, extent.start);
    layout.highest =
        std::max(layout.highest, careful.add(extent.start, extent.until - layout.bytes));
    layout.bytes = extent.until;
  }
  layout.runs = layout.extents.size();
}

template <typename Item>
std::byte* store_list(std::byte* to, std::span<const Item> list) {
  std::memcpy(to, list.data(), list.size_bytes());
  return to + list.size_bytes();
}

template <typename Item>
bool read_list(wire::Reader& reader, std::size_t count, std::vector<Item>& list) {
  const ConstBytes bytes = reader.take(count * sizeof(Item));
  if (bytes.empty()) return false;
  list.resize(count);
  std::memcpy(list.data(), bytes.data(), bytes.size());
  return true;
}

}  // namespace

Layout Layout::paged(PageVector pages, const PageLayout& layout, const PageGrid& grid) noexcept {
  if (pages.empty() || layout.layers == 0) return {};
  return {.start = grid.start,
          .piece_bytes = layout.page_bytes,
          .pages = std::move(pages),
          .page_stride = grid.page_stride != 0 ? grid.page_stride : layout.page_bytes,
          .layers = layout.layers,
          .layer_stride = grid.layer_stride};
}

void Layout::add_extent(std::uint64_t at, std::uint64_t length) {
  if (length == 0) return;
  bytes += length;
  if (!extents.empty() && at == highest && at > extents.back().start) {
    extents.back().until = bytes;
  } else {
    extents.push_back({.start = at, .until = bytes});
  }
  highest = at + length;
}

Status Layout::measure_list() noexcept {
  Careful careful;
  if (!pages.empty()) {
    if (pages.size() > max_pieces || piece_bytes == 0 || layers == 0 ||
        layers > max_layered_pieces / pages.size()) {
      return Status::invalid_argument;
    }
    measure_pages(*this, careful);
  } else {
    if (extents.size() > max_pieces) return Status::invalid_argument;
    measure_extents(*this, careful);
  }
  return careful.overflowed || bytes > PTRDIFF_MAX ? Status::out_of_bounds : Status::ok;
}

std::byte* Layout::encode_list(std::byte* to) const noexcept {
  if (!pages.empty()) {
    to = store(to, FormHead{Form::pages, static_cast<std::uint32_t>(pages.size())});
    for (const std::uint64_t field : {start, piece_bytes, page_stride, layers, layer_stride}) {
      to = store(to, field);
    }
    return store_list(store(to, counterpart), pages.list());
  }
  to = store(to, FormHead{Form::extents, static_cast<std::uint32_t>(extents.size())});
  return store_list(to, std::span(extents));
}

bool Layout::decode_list(wire::Reader& reader, FormHead head) {
  if (head.form != Form::pages)
    return head.form == Form::extents && read_list(reader, head.count, extents);
  for (std::uint64_t* const field : {&page_stride, &layers, &layer_stride}) {
    *field = reader.read<std::uint64_t>();
  }
  counterpart = reader.read<Spread>();
  std::vector<std::uint32_t> list;
  if (!read_list(reader, head.count, list)) return false;
  pages = PageVector(std::move(list));
  return true;
}

}  // namespace polyrail::memory
