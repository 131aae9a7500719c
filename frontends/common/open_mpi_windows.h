// `polyrail run` cannot know which Open MPI a command starts, nor at which thread level. So it
// offers Open MPI's UCX component for windows to all, and ucp/open_mpi.cpp takes that back where
// the component crashes.
#pragma once

namespace polyrail::frontends {

inline constexpr const char* window_priority = "OMPI_MCA_osc_ucx_priority";
// This ranks as Open MPI's own 60 does, and no user is likely to choose it.
inline constexpr const char* offered_priority = "67";

}  // namespace polyrail::frontends
