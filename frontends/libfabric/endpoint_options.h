// fi_getopt() and fi_setopt().
#pragma once

#include <rdma/fabric.h>

#include <cstddef>

namespace polyrail::fi {

int get_option(fid_t handle, int level, int option, void* value, std::size_t* size) noexcept;
int set_option(fid_t handle, int level, int option, const void* value, std::size_t size) noexcept;

}  // namespace polyrail::fi
