// Where the bytes of a transfer lie on one side, in the order in which they travel.
#pragma once

#include <polyrail/operation.h>
#include <polyrail/transfer.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "memory/page_vector.h"
#include "wire/reader.h"

namespace polyrail::memory {

// Pages times layers. It bounds the time that checking one layout can take.
inline constexpr std::uint64_t max_layered_pieces = std::uint64_t{1} << 26U;

// How the layers of one side lie in its buffers.
struct Spread {
  std::uint64_t buffers = 0;
  std::uint64_t buffer_bytes = 0;  // not 0 if a stride skips buffers, or makes layers share one
};

// One stretch, unless there are extents or pages. Fill in the form, then call measure(), and
// place() it before walking it.
struct Layout {
  struct Extent {
    std::uint64_t start = 0;
    std::uint64_t until = 0;  // its length, and that of all before it
  };

  std::uint64_t start = 0;
  std::uint64_t piece_bytes = 0;
  std::vector<Extent> extents{};
  PageVector pages{};
  std::uint64_t page_stride = 0;
  std::uint64_t layers = 1;
  std::uint64_t layer_stride = 0;
  Spread counterpart{};  // of the other side; with no buffers, the two sides need not be alike

  // What measure() finds.
  std::uint64_t bytes = 0;
  std::uint64_t lowest = 0;
  std::uint64_t highest = 0;     // past the last byte
  std::uint64_t runs = 0;        // pieces, once neighbours are merged
  std::uint64_t pages_from = 0;  // the same two bounds, counted from the start of a layer
  std::uint64_t pages_to = 0;

  // What place() finds. Where layers are buffers, it also corrects `lowest` and `highest`.
  std::vector<std::uint64_t> layer_starts{};
  Spread spread{};

  static Layout paged(PageVector pages, const PageLayout& layout, const PageGrid& grid) noexcept;
  // Neighbours are merged, and empty ones left out.
  void add_extent(std::uint64_t at, std::uint64_t length);

  [[nodiscard]] bool is_stretch() const noexcept { return pages.empty() && extents.empty(); }
  [[nodiscard]] bool layers_are_buffers() const noexcept { return layers > 1 && layer_stride == 0; }
  [[nodiscard]] std::uint64_t layer_start(std::uint64_t layer) const noexcept {
    return layer < layer_starts.size() ? layer_starts[layer] : start + (layer * layer_stride);
  }
  // The most memory that place() adds.
  [[nodiscard]] std::size_t placing_bytes() const noexcept {
    return layers_are_buffers() ? std::min<std::uint64_t>(layers, max_parts) * sizeof start : 0;
  }

  // Gives ok; invalid_argument past a limit; or out_of_bounds if a position overflows.
  Status measure() noexcept {
    if (!is_stretch()) return measure_list();
    bytes = piece_bytes;
    lowest = start;
    runs = 1;
    const bool overflowed = __builtin_add_overflow(start, bytes, &highest);
    return overflowed || bytes > PTRDIFF_MAX ? Status::out_of_bounds : Status::ok;
  }

  [[nodiscard]] std::size_t encoded_bytes() const noexcept {
    if (!pages.empty()) {
      return sizeof(FormHead) + (5 * sizeof start) + sizeof counterpart + pages.list().size_bytes();
    }
    return extents.empty() ? stretch_bytes : sizeof(FormHead) + std::span(extents).size_bytes();
  }
  // Returns the first byte after the encoded layout.
  std::byte* encode(std::byte* to) const noexcept {
    return is_stretch() ? encode_stretch(to, start, piece_bytes) : encode_list(to);
  }
  static constexpr std::size_t stretch_bytes = 24;  // once encoded
  static std::byte* encode_stretch(std::byte* to, std::uint64_t at, std::uint64_t length) noexcept {
    return store(store(store(to, FormHead{}), at), length);
  }
  // Reads a layout and measures it. False if it is cut short, or measure() objects.
  [[nodiscard]] bool decode(wire::Reader& reader) {
    const auto head = reader.read<FormHead>();
    if (head.form != Form::extents) {
      start = reader.read<std::uint64_t>();
      piece_bytes = reader.read<std::uint64_t>();
    }
    return (head.form == Form::stretch || decode_list(reader, head)) && reader.complete() &&
           measure() == Status::ok;
  }

 private:
  enum class Form : std::uint32_t { stretch = 0, extents = 1, pages = 2 };

  struct FormHead {
    Form form{};
    std::uint32_t count = 0;
  };

  Status measure_list() noexcept;
  std::byte* encode_list(std::byte* to) const noexcept;
  bool decode_list(wire::Reader& reader, FormHead head);
};

}  // namespace polyrail::memory
