// Results as a table for people, a row at a time.
#pragma once

#include <polyrail/insight.h>

#include <string>

#include "perf/plan.h"
#include "perf/result.h"

namespace polyrail::cli {

std::string table_heading(const Plan& plan);
std::string table_row(const Result& result, const Path& path);

}  // namespace polyrail::cli
