// Results as a table for people, a row at a time.
#pragma once

#include <string>

#include "perf/plan.h"
#include "perf/result.h"

namespace polyrail::cli {

std::string table_heading(const Plan& plan);
std::string table_row(const Result& result);

}  // namespace polyrail::cli
