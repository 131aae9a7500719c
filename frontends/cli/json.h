// Everything that --json prints: one object a line.
#pragma once

#include <polyrail/context.h>

#include <string>

#include "perf/result.h"

namespace polyrail::cli {

std::string json_line(const Context& context);
std::string json_line(const Result& result);

}  // namespace polyrail::cli
