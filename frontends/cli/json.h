// Everything that --json prints and --trace writes: one object a line.
#pragma once

#include <polyrail/context.h>

#include <string>

#include "perf/result.h"
#include "perf/sample.h"

namespace polyrail::cli {

std::string json_line(const Context& context);
std::string json_line(const Result& result);
std::string json_line(const Sample& sample);

}  // namespace polyrail::cli
