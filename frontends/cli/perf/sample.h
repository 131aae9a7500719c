// A round at one moment.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "perf/rails.h"

namespace polyrail::cli {

struct Sample {
  std::chrono::steady_clock::time_point time;
  std::chrono::nanoseconds elapsed{};  // since the round began
  std::uint64_t size = 0;
  // The next two mean something only on the side that takes delivery.
  std::uint64_t bytes_delivered = 0;  // in order, since the round began
  // Of the gaps in delivery that have ended since the last sample, and the one that is still open.
  std::chrono::nanoseconds longest_stall{};
  std::vector<RailUse> rails{};  // since the round began
};

}  // namespace polyrail::cli
