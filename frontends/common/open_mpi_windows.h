// `polyrail run` cannot know which Open MPI a command starts, nor at which thread level. So it
// ranks Open MPI's UCX component for windows last, and ucp/open_mpi.cpp raises that where it is the
// best.
#pragma once

namespace polyrail::frontends {

inline constexpr const char* window_priority = "OMPI_MCA_osc_ucx_priority";
// This is below pt2pt's 10, and no user is likely to choose it.
inline constexpr const char* last_resort = "7";

}  // namespace polyrail::frontends
