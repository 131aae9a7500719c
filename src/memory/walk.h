// Follows a layout through the buffers that it lies in, and merges neighbouring pieces.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "base/bytes.h"
#include "memory/layout.h"

namespace polyrail::memory {

// A buffer: where layouts find it, and where it lies in its owner's memory.
struct Part {
  std::uint64_t start = 0;
  std::uint64_t length = 0;
  std::uint64_t address = 0;

  [[nodiscard]] bool holds(std::uint64_t at) const noexcept { return at - start < length; }
};

// The parts of a space ascend, and none is empty.
using Space = std::span<const Part>;

// Gives the part that holds `at`, or null.
inline const Part* find_part(Space space, std::uint64_t at) noexcept {
  if (!space.empty() && space.front().holds(at)) return space.data();  // most have only one
  const auto after = std::ranges::upper_bound(space, at, {}, &Part::start);
  return after != space.begin() && after[-1].holds(at) ? &after[-1] : nullptr;
}

inline std::uint64_t address_of(const std::byte* pointer) noexcept {
  return reinterpret_cast<std::uintptr_t>(pointer);
}
// The address is one in this process.
inline std::byte* pointer_to(std::uint64_t address) noexcept {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(*-no-int-to-ptr)
}

// The pieces of a measured layout, from some byte of it on.
class Pieces {
 public:
  Pieces(const Layout& layout, std::uint64_t position) noexcept
      : layout_(layout), layer_start_(layout.start) {
    if (!layout.pages.empty()) {
      const std::uint64_t piece = position / layout.piece_bytes;
      index_ = piece % layout.pages.size();
      layer_ = piece / layout.pages.size();
      layer_start_ = layout.layer_start(layer_);
      position %= layout.piece_bytes;
    } else if (!layout.extents.empty()) {
      index_ = std::ranges::upper_bound(layout.extents, position, {}, &Layout::Extent::until) -
               layout.extents.begin();
      position -= bytes_before();
    }
    at_ = next_start() + position;
    left_ = take_next() - position;
  }

  // Makes at() and left() a stretch that is as long as it can be, up to `most` or a little more.
  // The layout has at least `most` bytes left.
  [[gnu::always_inline]] void reach(std::uint64_t most) noexcept {
    if (left_ == 0) {
      at_ = next_start();
      left_ = take_next();
    }
    while (left_ < most && next_start() == at_ + left_) left_ += take_next();
  }
  [[nodiscard]] std::uint64_t at() const noexcept { return at_; }
  [[nodiscard]] std::uint64_t left() const noexcept { return left_; }
  void pass(std::uint64_t length) noexcept {
    at_ += length;
    left_ -= length;
  }

 private:
  [[nodiscard]] std::uint64_t bytes_before() const noexcept {
    return index_ == 0 ? 0 : layout_.extents[index_ - 1].until;
  }

  [[gnu::always_inline]] [[nodiscard]] std::uint64_t next_start() const noexcept {
    if (!layout_.pages.empty()) return layer_start_ + (layout_.pages[index_] * layout_.page_stride);
    return layout_.extents.empty() ? layer_start_ : layout_.extents[index_].start;
  }

  // Moves on to the next piece, and returns its length.
  [[gnu::always_inline]] std::uint64_t take_next() noexcept {
    if (!layout_.extents.empty()) {
      const std::uint64_t length = layout_.extents[index_].until - bytes_before();
      ++index_;
      return length;
    }
    if (++index_ == layout_.pages.size()) {
      index_ = 0;
      layer_start_ = layout_.layer_start(++layer_);
    }
    return layout_.piece_bytes;
  }

  const Layout& layout_;
  std::uint64_t layer_ = 0;
  std::uint64_t layer_start_;
  std::size_t index_ = 0;
  std::uint64_t at_ = 0;
  std::uint64_t left_ = 0;
};

// Gives the address of a measured layout that is one stretch within the first part, as most short
// ones are. Such a layout needs no walk.
inline std::optional<std::uint64_t> lone_run(const Layout& layout, Space space) noexcept {
  if (!layout.is_stretch() || space.empty()) return std::nullopt;
  const Part& part = space.front();
  const std::uint64_t offset = layout.start - part.start;
  if (offset >= part.length || layout.bytes > part.length - offset) return std::nullopt;
  return part.address + offset;
}

// Whether every byte of the measured layout lies in some part.
bool lies_in(const Layout& layout, Space space) noexcept;

// Gives the parts from that of the layout's lowest byte to that of its highest. The layout lies in
// the space.
Space parts_under(const Layout& layout, Space space) noexcept;

// Walks a layout that lies in the space, from a position before its end.
class Walk {
 public:
  struct Run {
    std::uint64_t address = 0;
    std::size_t length = 0;
    std::size_t part = 0;
  };

  Walk(const Layout& layout, Space space, std::uint64_t position) noexcept
      : pieces_(layout, position), space_(space), part_(space.data()) {}

  // `most` is not 0, nor more than the layout has left.
  [[gnu::always_inline]] Run peek(std::uint64_t most) noexcept {
    pieces_.reach(most);
    if (!part_->holds(pieces_.at())) [[unlikely]]
      part_ = find_part(space_, pieces_.at());
    const std::uint64_t offset = pieces_.at() - part_->start;
    return {.address = part_->address + offset,
            .length = std::min({pieces_.left(), most, part_->length - offset}),
            .part = static_cast<std::size_t>(part_ - space_.data())};
  }
  void pass(std::size_t length) noexcept { pieces_.pass(length); }

 private:
  Pieces pieces_;
  Space space_;
  const Part* part_;
};

// Shows `visit` the stretches of our own memory that hold `length` bytes from `position` on.
template <typename Visit>
void for_each_run(const Layout& layout, Space space, std::uint64_t position, std::uint64_t length,
                  Visit visit) {
  if (length == 0) return;
  if (const std::optional<std::uint64_t> address = lone_run(layout, space))
    return visit(Bytes(pointer_to(*address + position), length));
  for (Walk walk(layout, space, position); length != 0;) {
    const Walk::Run run = walk.peek(length);
    visit(Bytes(pointer_to(run.address), run.length));
    walk.pass(run.length);
    length -= run.length;
  }
}

// These copy all of a layout out of our own memory, and into it.
// NOLINTBEGIN(*.DeadStores): the analyzer misses the captures
inline void gather_from(const Layout& layout, Space space, std::byte* to) noexcept {
  for_each_run(layout, space, 0, layout.bytes, [&](Bytes run) { to = gather(to, {&run, 1}); });
}
inline void scatter_to(const Layout& layout, Space space, const std::byte* from) noexcept {
  for_each_run(layout, space, 0, layout.bytes, [&](Bytes run) { from = scatter({&run, 1}, from); });
}
// NOLINTEND(*.DeadStores)

}  // namespace polyrail::memory
