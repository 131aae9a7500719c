// The mechanisms under the rails, with no library around them: the yardsticks.
#pragma once

#include <sys/mman.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <new>

#include "cpus.h"
#include "fail.h"
#include "perf/stopwatch.h"

namespace polyrail::bench {

struct Job {
  std::size_t size = 0;
  std::chrono::nanoseconds time{};
  cli::Cpus first_cpus;
  cli::Cpus second_cpus;

  [[nodiscard]] std::chrono::nanoseconds warm_up() const { return time / 4; }
};

struct Count {
  double messages = 0;  // in both directions
  std::chrono::nanoseconds elapsed{};

  [[nodiscard]] double per_second() const {
    return messages / std::chrono::duration<double>{elapsed}.count();
  }
};

Count memcpy_on_one_core(const Job& job);
// Each of these forks a second process, and pins both.
Count flag_ping_pong(const Job& job);
Count tcp_ping_pong(const Job& job);
Count tcp_stream(const Job& job);
Count attach_on_two_cores(const Job& job);
Count memcpy_on_two_cores(const Job& job);

// Calls `step` until `time` has passed, reading the clock as rarely as `polyrail perf` does.
template <typename Step>
Count repeat(std::size_t size, std::chrono::nanoseconds time, const Step& step) {
  cli::Stopwatch stopwatch{size};
  for (std::uint64_t steps = 1;; ++steps) {
    step();
    if (!stopwatch.tick()) continue;
    const auto elapsed = stopwatch.read();
    if (elapsed >= time) return {.messages = static_cast<double>(steps), .elapsed = elapsed};
  }
}

// Times round trips after a warm-up. Each counts as two messages.
template <typename RoundTrip>
Count time_round_trips(const Job& job, const RoundTrip& round_trip) {
  repeat(job.size, job.warm_up(), round_trip);
  Count count = repeat(job.size, job.time, round_trip);
  count.messages *= 2;
  return count;
}

// An object that a later fork shares. It lasts as long as the process.
template <typename T>
T& make_shared_with_child() {
  void* page = mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) cli::fail("cannot map shared memory: {}", cli::error_text());
  return *new (page) T{};
}

}  // namespace polyrail::bench
