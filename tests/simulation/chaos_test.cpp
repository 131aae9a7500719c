// Seeded scenarios, held to the promises. docs/development.md says how to replay one.
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <iostream>
#include <map>
#include <string>

#include "simulation/check.h"
#include "simulation/estrangement.h"
#include "simulation/scenario.h"

namespace polyrail::sim {
namespace {

constexpr int max_failures = 10;

std::uint64_t from_environment(const char* name, std::uint64_t otherwise) {
  const char* const text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): one thread
  return text != nullptr ? std::stoull(text) : otherwise;
}

TEST(Chaos, KeepsThePromises) {
  const std::uint64_t chosen = from_environment("SIM_SEED", 0);
  const std::uint64_t first = std::max<std::uint64_t>(chosen, 1);
  const std::uint64_t seeds = from_environment("SIM_SEEDS", chosen != 0 ? 1 : DEFAULT_SEEDS);
  const auto log =
      std::array{LogLevel::off, LogLevel::info, LogLevel::debug}.at(from_environment("SIM_LOG", 0));
  std::map<std::string, std::uint64_t> seen;
  int failures = 0;
  for (std::uint64_t seed = first; seed < first + seeds && failures < max_failures; ++seed) {
    Log(log).write(LogLevel::info, "seed {}", seed);
    Scenario scenario(seed, log);
    Estrangement estrangement(seed, log);
    Scenario on_one_host(seed, log, Medium::rings);
    try {
      scenario.run();
      estrangement.run();
      on_one_host.run();
    } catch (const Broken& broken) {
      ++failures;
      ADD_FAILURE() << "seed " << seed << ": " << broken.what() << "\nreplay it: SIM_SEED=" << seed
                    << " SIM_LOG=1 simulation_tests --gtest_filter='Chaos.Keeps*'";
    }
    for (const auto& [status, count] : scenario.endings) seen[to_string(status)] += count;
    seen["overtakes"] += scenario.network().overtakes;
    seen["swallowed"] += scenario.network().swallowed;
    seen["gaps"] += estrangement.gaps;
    seen["parting messages"] += estrangement.received_after_close;
    seen["full rings"] += on_one_host.network().full_rings;
    seen["late"] += scenario.network().late;
  }
  for (const auto& [what, count] : seen) std::cout << what << ": " << count << '\n';
  if (seeds < 1000 || HasFailure()) return;
  for (const char* const what :
       {"overtakes", "swallowed", "full rings", "late", "gaps", "parting messages", "cancelled",
        "unfenced", "withdrawn", "revoked", "peer_dead", "peer_closed", "peer_reset",
        "peer_unreachable"}) {
    EXPECT_GT(seen[what], 0U) << "the scenarios never came to this: " << what;
  }
}

// In these, the side that dials the pairs is stopped for longer than the timeout while links fail.
TEST(Chaos, AStoppedPeerIsFoundAliveByWhicheverWayIsLeft) {
  for (const std::uint64_t seed : {8193, 19997, 29441, 52314, 79881, 81806, 86865, 90909}) {
    EXPECT_NO_THROW(Scenario(seed, LogLevel::off).run()) << "seed " << seed;
  }
}

TEST(Chaos, ASeedReplaysExactly) {
  const auto outcome = [](std::uint64_t seed) {
    Scenario scenario(seed, LogLevel::off);
    scenario.run();
    const Network& network = scenario.network();
    return std::tuple(network.now(), network.overtakes, network.swallowed, scenario.endings);
  };
  for (std::uint64_t seed = 1; seed <= 1 + (DEFAULT_SEEDS / 40); ++seed) {
    EXPECT_TRUE(outcome(seed) == outcome(seed)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace polyrail::sim
