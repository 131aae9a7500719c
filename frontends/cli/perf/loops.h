// The measured loops. Each test has a client's half, which keeps the time, and a server's half.
// Neither allocates, reads the clock for each small message, or makes a system call of its own.
#pragma once

#include "perf/plan.h"
#include "perf/progress.h"
#include "perf/result.h"
#include "perf/side.h"

namespace polyrail::cli {

// A server's half gets ready and signals `ready`, which the caller of a client's half awaits.

Timing measure_latency(Side& side, const Round& round, const Limit& limit, Progress& progress);
void serve_latency(Side& side, const Round& round, Progress& progress);

Timing measure_bandwidth(Side& side, const Round& round, const Limit& limit, Progress& progress);
void serve_bandwidth(Side& side, const Round& round, Progress& progress);

Timing measure_one_sided(Side& side, const Round& round, const Limit& limit, Progress& progress);
void serve_one_sided(Side& side, const Round& round, Progress& progress);

}  // namespace polyrail::cli
