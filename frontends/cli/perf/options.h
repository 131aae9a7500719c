// The options of `polyrail perf`: as typed, and as understood.
#pragma once

#include <polyrail/config.h>

#include <optional>
#include <string>

#include "cpus.h"
#include "perf/plan.h"
#include "perf/sockets.h"

namespace polyrail::cli {

struct PerfArguments {
  std::optional<std::string> test, sizes, seconds, iterations, window, pages, rails, memory, cpus,
      target, trace, listen, connect;
  bool verify = false;
  bool json = false;
};

struct PerfOptions {
  Plan plan;
  Limit limit;
  Config config;
  Cpus cpus;
  bool json = false;
  std::optional<std::string> trace;
  std::optional<HostPort> listen;
  std::optional<HostPort> connect;
};

// Throws, naming the option and what it allows.
PerfOptions interpret(const PerfArguments& typed);

}  // namespace polyrail::cli
