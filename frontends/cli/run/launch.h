// `polyrail run`: becomes a command whose MPI, NIXL or libfabric uses polyrail.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "choices.h"

namespace polyrail::cli {

struct RunArguments {
  std::vector<std::string> command;
  std::optional<Interface> via;  // Empty leaves the choice to each program.
  bool print = false;
};

// Returns only if the variables are to be printed.
void run_on_polyrail(RunArguments arguments);

}  // namespace polyrail::cli
