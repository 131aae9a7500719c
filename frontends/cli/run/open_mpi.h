// Finds out which Open MPI a command is likely to start.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace polyrail::cli {

struct OpenMpi {
  bool is_named = false;  // The command has its launcher, so this is more than a guess.
  bool has_ucx = false;
  bool has_libfabric = false;
};

// Asks the ompi_info beside the launcher that the command names, or else the one on PATH. Gives
// nothing if there is none, or if it does not answer.
std::optional<OpenMpi> find_open_mpi(const std::vector<std::string>& command);

}  // namespace polyrail::cli
