// MPICH closes no endpoint in MPI_Comm_disconnect, so nothing else would tell us that a process
// outside the job may have been let go.
#pragma once

#include <cstdint>

namespace polyrail::ucp {

// Gives how often this process has begun that call.
std::uint64_t disconnects() noexcept;

}  // namespace polyrail::ucp
