// A peer's region as we reach it directly: each touch is checked against the peer's board.
#pragma once

#include <memory>

#include "memory/shape.h"
#include "rail/shm/shared.h"
#include "rail/window.h"

namespace polyrail::rail::shm {

// Null if there is no board to check the key against, or the region has GPU memory.
std::unique_ptr<Window> make_window(const std::shared_ptr<Shared>& shared,
                                    const memory::Shape& shape);

}  // namespace polyrail::rail::shm
