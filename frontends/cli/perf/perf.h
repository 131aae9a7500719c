// `polyrail perf`: measures between two processes.
#pragma once

#include "perf/options.h"

namespace polyrail::cli {

void run_perf(const PerfOptions& options);

}  // namespace polyrail::cli
