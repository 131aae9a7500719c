// What the programs share that time a loop on two pinned processes.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <new>
#include <span>
#include <string_view>

#include "cpus.h"
#include "fail.h"
#include "perf/stopwatch.h"
#include "text.h"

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

// Reads the words SIZE SECONDS CPUS. It also sets an alarm, because the timed loops do not look
// whether the other side lives.
inline Job start_job(std::span<const std::string_view> words, const char* usage) {
  if (words.size() != 3) cli::fail("{}", usage);
  const auto size = cli::parse_size(words[0]).value_or(0);
  const double seconds = cli::parse_decimal(words[1]).value_or(0);
  if (size == 0 || seconds == 0 || seconds > 3600) cli::fail("{}", usage);

  const auto [first, second] = cli::share_out(cli::parse_cpus(words[2]));
  if (first == second) cli::fail("both sides spin, so each needs a CPU of its own");
  // Found now, a bad CPU is an error. In the second process it would leave this one spinning.
  cli::pin(second);
  alarm(static_cast<unsigned>(2 * seconds) + 30);
  return {
      .size = size,
      .time = std::chrono::ceil<std::chrono::nanoseconds>(std::chrono::duration<double>{seconds}),
      .first_cpus = first,
      .second_cpus = second};
}

// Prints the result under the names that `polyrail perf --json` uses.
inline void print_rate(std::string_view test, const Job& job, const Count& count) {
  const double rate = count.per_second();
  cli::print(fmt::format(R"({{"test":"{}","size":{},"messages_per_s":{},"bytes_per_s":{}}})"
                         "\n",
                         test, job.size, rate, rate * static_cast<double>(job.size)));
}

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
