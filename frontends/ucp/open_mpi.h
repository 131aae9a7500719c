// What the library does for Open MPI beyond serving its calls.
#pragma once

namespace polyrail::ucp {

// Leaves windows to Open MPI's own transport where they are safe only there, if `caller` is code of
// Open MPI's.
void choose_open_mpi_windows(const void* caller) noexcept;

}  // namespace polyrail::ucp
