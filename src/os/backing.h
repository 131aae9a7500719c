// What stands behind this process's mappings: resident pages, file systems, and spare memory.
#pragma once

#include <cstdint>

#include "os/address_space.h"

namespace polyrail::os {

// Whether the files with this dev_t have no other home than memory, as in tmpfs and hugetlbfs.
bool keeps_files_in_memory(std::uint64_t device) noexcept;

// How much of the pages of a mapped extent is not resident.
std::uint64_t absent_bytes(Extent extent) noexcept;

// An estimate of how much more this process can touch, by the machine and its control group.
std::uint64_t spare_memory() noexcept;

}  // namespace polyrail::os
