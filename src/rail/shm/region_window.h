// A peer's region as we reach it directly: each touch is checked against the peer's region
// directory.
#pragma once

#include <memory>

#include "memory/region_descriptor.h"
#include "rail/shm/shared.h"
#include "rail/window.h"

namespace polyrail::rail::shm {

// Null if there is no region directory to check the key against, or the region has GPU memory.
std::unique_ptr<Window> make_window(const std::shared_ptr<Shared>& shared,
                                    const memory::RegionDescriptor& descriptor);

}  // namespace polyrail::rail::shm
