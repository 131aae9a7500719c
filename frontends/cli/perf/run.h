// A whole run, from either side: the introduction, then a warm-up and a timed round at each size.
#pragma once

#include "perf/bootstrap.h"
#include "perf/listener.h"
#include "perf/options.h"
#include "perf/side.h"
#include "perf/trace.h"

namespace polyrail::cli {

// `trace` may be null. It is written only if this side takes delivery.

// Asks for the run and prints its results. `side` must be prepared for the plan.
void lead_run(Side& side, Bootstrap& bootstrap, const PerfOptions& options, Trace* trace);

void serve_run(Side& side, Bootstrap& bootstrap, const RunRequest& request, Trace* trace);

}  // namespace polyrail::cli
