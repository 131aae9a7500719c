// The command line of every driver.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "drivers/counted.h"
#include "drivers/timed.h"
#include "program.h"
#include "text.h"

namespace polyrail::bench {

inline constexpr const char* driver_usage =
    "usage: DRIVER time poll|shared|wait|peek|exchange WINDOW SIZE SECONDS CPUS\n"
    "       DRIVER count ROUNDS SCENARIO:SIZE...";

inline std::size_t positive(std::string_view word) {
  const std::size_t number = cli::parse_count(word).value_or(0);
  if (number == 0) cli::fail("{}", driver_usage);
  return number;
}

template <FullEnd End>
void count_scenarios(std::size_t rounds, std::span<const std::string_view> scenarios) {
  for (const std::string_view scenario : scenarios) {
    const auto parts = cli::split(scenario, ':');
    if (parts.size() != 2) cli::fail("{}", driver_usage);
    CountedPair<End>{parts[0], positive(parts[1])}.count(rounds);
  }
}

template <MessageEnd End>
int run_driver(int argc, char** argv) {
  return run_program(argv[0], [&] {
    const std::vector<std::string_view> arguments(argv + 1, argv + argc);
    const std::span words{arguments};
    if (words.size() < 3) cli::fail("{}", driver_usage);
    if constexpr (FullEnd<End>) {
      if (words[0] == "count") return count_scenarios<End>(positive(words[1]), words.subspan(2));
    }
    if (words[0] != "time") cli::fail("{}", driver_usage);
    const Job job = start_job(words.subspan(3), driver_usage);
    print_rate(words[1], job, time_idiom<End>(words[1], positive(words[2]), job));
  });
}

}  // namespace polyrail::bench
