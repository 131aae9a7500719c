#include "memory/walk.h"

namespace polyrail::memory {
namespace {

bool covers(Space space, std::uint64_t from, std::uint64_t to) noexcept {
  for (const Part* part = find_part(space, from); part != nullptr; ++part) {
    const std::uint64_t end = part->start + part->length;
    if (to <= end) return true;
    if (part == &space.back() || part[1].start != end) break;
  }
  return false;
}

}  // namespace

bool lies_in(const Layout& layout, Space space) noexcept {
  if (layout.bytes == 0 || covers(space, layout.lowest, layout.highest)) return true;
  // The pieces may yet avoid the gaps between buffers.
  Pieces pieces(layout, 0);
  for (std::uint64_t left = layout.bytes; left != 0;) {
    pieces.reach(left);
    if (!covers(space, pieces.at(), pieces.at() + pieces.left())) return false;
    left -= pieces.left();
    pieces.pass(pieces.left());
  }
  return true;
}

Space parts_under(const Layout& layout, Space space) noexcept {
  if (layout.bytes == 0) return {};
  return {find_part(space, layout.lowest), find_part(space, layout.highest - 1) + 1};
}

}  // namespace polyrail::memory
