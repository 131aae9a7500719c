// What stands behind this process's mappings: resident pages, file systems, and spare memory.
#pragma once

#include <cstdint>

#include "os/address_space.h"

namespace polyrail::os {

// Returns whether the files with this dev_t live only in memory, as in tmpfs and hugetlbfs.
bool keeps_files_in_memory(std::uint64_t device) noexcept;

// Returns how many bytes of a mapped extent's pages are not resident.
std::uint64_t absent_bytes(Extent extent) noexcept;

// Estimates how much more memory this process can touch, by the machine and its control group.
std::uint64_t spare_memory() noexcept;

}  // namespace polyrail::os
