// What was measured at one size.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "perf/plan.h"
#include "perf/rails.h"

namespace polyrail::cli {

struct Timing {
  std::uint64_t messages = 0;  // in both directions; of paged transfers, the pages
  std::chrono::nanoseconds elapsed{};
  std::chrono::nanoseconds longest_stall{};
};

struct Result {
  Test test = Test::latency;
  std::uint64_t size = 0;
  bool verified = false;
  Timing timing;
  std::vector<RailUse> rails;

  // For a ping-pong, this is half the mean round trip.
  [[nodiscard]] double nanoseconds_per_message() const {
    return static_cast<double>(timing.elapsed.count()) / static_cast<double>(timing.messages);
  }
  [[nodiscard]] double messages_per_second() const { return 1e9 / nanoseconds_per_message(); }
  [[nodiscard]] double bytes_per_second() const {
    return messages_per_second() * static_cast<double>(size);
  }
};

}  // namespace polyrail::cli
