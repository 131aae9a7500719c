// Samples a round while it runs, for the live view and the trace. With neither, it does nothing.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "base/immovable.h"
#include "perf/live_view.h"
#include "perf/plan.h"
#include "perf/rails.h"
#include "perf/side.h"
#include "perf/trace.h"

namespace polyrail::cli {

// Either may be null.
struct Observers {
  LiveView* view = nullptr;
  Trace* trace = nullptr;
};

class Progress : Immovable {
 public:
  // `side` keeps the samples coming while it waits. Only the view needs the limit.
  Progress(Side& side, const Round& round, const Limit& limit, const Observers& observers);
  ~Progress();

  // The loop calls this whenever it reads its stopwatch.
  void update(std::uint64_t iterations) {
    if (observed_) advance(iterations);
  }
  // The loop calls this for its last reading. It takes a sample whether one is due or not.
  void finish(std::uint64_t iterations);

 private:
  using Clock = std::chrono::steady_clock;

  void advance(std::uint64_t iterations);
  void sample_if_due(Clock::time_point now);
  [[nodiscard]] std::string title(std::chrono::nanoseconds elapsed) const;

  Side* side_;
  Round round_;
  Limit limit_;
  Observers observers_;
  bool observed_;
  std::vector<RailUse> rails_at_start_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point advanced_ = start_;
  Clock::time_point due_ = start_;
  std::chrono::nanoseconds longest_stall_{};  // since the last sample
  std::uint64_t iterations_ = 0;
};

}  // namespace polyrail::cli
