// One piece of a direct transfer, as pairs of stretches in our memory and in the peer's.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Gives the piece's stretches to `copy`, a list at a time. Stops with false once `copy` fails.
template <typename Copy>
bool copy_piece(Engine& engine, const RmaOp& rma, std::uint64_t piece, Copy copy) noexcept {
  const std::uint64_t position = rma.pieces.offset(piece);
  std::uint64_t left = rma.pieces.size(piece);
  memory::Walk here(rma.here, rma.space, position);
  memory::Walk there(rma.there, rma.far->parts, position);
  const std::span list(engine.rma.stretches);
  while (left != 0) {
    std::size_t count = 0;
    for (; left != 0 && count < list.size(); ++count) {
      const memory::Walk::Run near = here.peek(left);
      const memory::Walk::Run far = there.peek(near.length);
      list[count] = {.local = memory::pointer_to(near.address),
                     .remote = far.address,
                     .length = far.length,
                     .place = far.part};
      here.pass(far.length);
      there.pass(far.length);
      left -= far.length;
    }
    if (!copy(list.first(count))) return false;
  }
  return true;
}

}  // namespace polyrail::engine
