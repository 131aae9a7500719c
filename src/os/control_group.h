// The limit that a container or a batch system has put on this process's memory.
#pragma once

#include <cstdint>

namespace polyrail::os {

// Returns the least memory that any enclosing control group allows, with swap, or UINT64_MAX if
// there is no limit. It reads files.
std::uint64_t group_memory_limit();

}  // namespace polyrail::os
