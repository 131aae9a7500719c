// Gives turns to the transfers that copy straight between two processes.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Has the op's protocol copy a piece in the passes that follow, until its transfer leaves the list.
inline void start_copying(Engine& engine, Transfer& transfer) noexcept {
  engine.bulk.copying.include(transfer);
  engine.attention = true;
}

// Copies at most one piece, so that messages get their turn in between. True if anything happened.
bool copy_a_piece(Engine& engine) noexcept;

}  // namespace polyrail::engine
