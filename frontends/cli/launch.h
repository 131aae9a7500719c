// `polyrail run`: becomes a command whose MPI or libfabric uses the provider.
#pragma once

#include <string>
#include <vector>

namespace polyrail::cli {

// Returns only by throwing.
[[noreturn]] void run_on_provider(std::vector<std::string> command);

}  // namespace polyrail::cli
