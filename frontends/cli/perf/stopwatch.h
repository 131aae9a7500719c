// Times a loop without reading the clock for each message.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace polyrail::cli {

// Reads the clock once every `stride` ticks, and keeps the stride at some tens of microseconds'
// worth of messages. So a gap between readings is a stall, too long by at most one stride.
class Stopwatch {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Stopwatch(std::size_t message_bytes, Clock::time_point start = Clock::now());

  // Counts one message. If this gives true, call read().
  [[nodiscard]] bool tick() { return --countdown_ == 0; }
  // Gives the time since the start.
  std::chrono::nanoseconds read(Clock::time_point now = Clock::now());

  [[nodiscard]] std::chrono::nanoseconds longest_gap() const { return longest_gap_; }

 private:
  std::uint64_t countdown_ = 1;
  std::uint64_t stride_ = 1;
  std::uint64_t max_stride_;
  Clock::time_point start_;
  Clock::time_point last_;
  std::chrono::nanoseconds longest_gap_{};
};

}  // namespace polyrail::cli
