// Adapts the stopwatch's stride to the message rate.
#include "perf/stopwatch.h"

#include <algorithm>

namespace polyrail::cli {
namespace {

// A reading costs about 25 ns, which is a thousandth of the shortest gap that we aim for.
constexpr std::chrono::microseconds shortest_gap{25};
constexpr std::chrono::microseconds widest_gap{100};
// These bound the error when the rate drops suddenly.
constexpr std::uint64_t max_stride_messages = 1024;
constexpr std::uint64_t max_stride_bytes = std::uint64_t{256} << 10U;

}  // namespace

Stopwatch::Stopwatch(std::size_t message_bytes, Clock::time_point start)
    : max_stride_(std::clamp<std::uint64_t>(
          max_stride_bytes / std::max<std::size_t>(message_bytes, 1), 1, max_stride_messages)),
      start_(start),
      last_(start) {}

std::chrono::nanoseconds Stopwatch::read(Clock::time_point now) {
  const std::chrono::nanoseconds gap = now - last_;
  last_ = now;
  longest_gap_ = std::max(longest_gap_, gap);
  if (gap < shortest_gap) {
    stride_ = std::min(2 * stride_, max_stride_);
  } else if (gap > widest_gap) {
    stride_ = std::max<std::uint64_t>(stride_ / 2, 1);
  }
  countdown_ = stride_;
  return now - start_;
}

}  // namespace polyrail::cli
