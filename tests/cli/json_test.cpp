// What --json prints, on each rail: the fields, and that they agree with each other.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <polyrail/context.h>
#include <sched.h>

#include <cstdint>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "command.h"

namespace polyrail::cli {
namespace {

using Json = nlohmann::json;

std::vector<Json> objects_from(const std::string& arguments, const Launch& launch = {}) {
  const Outcome outcome = run(arguments + " --json", launch);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  std::vector<Json> objects;
  std::istringstream lines{outcome.out};
  for (std::string line; std::getline(lines, line);) objects.push_back(Json::parse(line));
  return objects;
}

Json entry_named(const Json& list, const std::string& name) {
  for (const Json& entry : list) {
    if (entry.at("name") == name) return entry;
  }
  return {};
}

void expect_consistent(const Json& result, const std::string& test, std::uint64_t size,
                       bool verified) {
  SCOPED_TRACE(result.dump());
  EXPECT_EQ(result.size(), test == "latency" ? 8U : 7U);
  EXPECT_EQ(result.at("test"), test);
  EXPECT_EQ(result.at("size"), size);
  EXPECT_EQ(result.at("verified"), verified);
  EXPECT_GT(result.at("longest_stall_ms"), 0);
  const double rate = result.at("messages_per_s");
  EXPECT_GT(rate, 0);
  EXPECT_DOUBLE_EQ(result.at("bytes_per_s"), rate * static_cast<double>(size));
  if (test == "latency") {
    EXPECT_DOUBLE_EQ(result.at("latency_ns"), 1e9 / rate);
  }
}

TEST(CliInfoJson, GivesRailsWithReasonsAndSettingsWithSources) {
  const auto objects = objects_from("info", {.environment = {"POLYRAIL_RAILS=tcp:lo"}});
  ASSERT_EQ(objects.size(), 1U);
  const Json& info = objects[0];
  EXPECT_EQ(info.at("version"), version());
  EXPECT_EQ(entry_named(info.at("rails"), "tcp:lo").at("available"), true);
  EXPECT_EQ(entry_named(info.at("rails"), "shm").at("available"), false);
  EXPECT_NE(entry_named(info.at("rails"), "shm").at("detail"), "");
  EXPECT_EQ(entry_named(info.at("settings"), "POLYRAIL_RAILS").at("value"), "tcp:lo");
  EXPECT_EQ(entry_named(info.at("settings"), "POLYRAIL_RAILS").at("source"), "environment");
  EXPECT_EQ(entry_named(info.at("settings"), "POLYRAIL_SPIN").at("source"), "default");
  EXPECT_TRUE(info.at("caches").is_array());
}

TEST(CliPerfJson, AnUnusedRailIsIdle) {
  const auto objects = objects_from("perf bandwidth --size 1K --iterations 10");
  ASSERT_EQ(objects.size(), 1U);
  EXPECT_EQ(entry_named(objects[0].at("rails"), "shm").at("bytes"), 10240);
  EXPECT_EQ(entry_named(objects[0].at("rails"), "tcp:lo"),
            Json({{"name", "tcp:lo"}, {"bytes", 0}, {"state", "idle"}}));
}

class CliPerf : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  static const std::string& test() { return std::get<0>(GetParam()); }
  static const std::string& rail() { return std::get<1>(GetParam()); }
  static std::uint64_t directions() { return test() == "latency" ? 2 : 1; }

  static std::vector<Json> perf(const std::string& options) {
    return objects_from("perf " + test() + " --rails " + rail() + " " + options);
  }

  static std::uint64_t bytes_on_rail(const Json& result) {
    EXPECT_EQ(result.at("rails").size(), 1U);
    const Json used = entry_named(result.at("rails"), rail());
    EXPECT_EQ(used.at("state"), "up");
    return used.at("bytes");
  }
};

TEST_P(CliPerf, TheRailCarriesExactlyThePayloadAtEverySize) {
  const std::vector<std::uint64_t> sizes{0, 1, 256, 257, 4099, 65536, 1572864};
  for (const bool verify : {false, true}) {
    const auto results = perf(std::string{"--size 0,1,256,257,4099,64k,1.5MiB --iterations 70"} +
                              (verify ? " --verify" : ""));
    ASSERT_EQ(results.size(), sizes.size());
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      expect_consistent(results[i], test(), sizes[i], verify);
      EXPECT_EQ(bytes_on_rail(results[i]), 70 * directions() * sizes[i]);
    }
  }
}

TEST_P(CliPerf, ATimedRunMovesWholeMessages) {
  const auto results = perf("--size 7,100003 --seconds 0.05 --verify");
  ASSERT_EQ(results.size(), 2U);
  for (const Json& result : results) {
    const std::uint64_t size = &result == results.data() ? 7 : 100003;
    expect_consistent(result, test(), size, true);
    EXPECT_GT(bytes_on_rail(result), 0U);
    EXPECT_EQ(bytes_on_rail(result) % (directions() * size), 0U);
  }
}

TEST_P(CliPerf, BothSidesCanShareOneCpu) {
  const auto results =
      perf("--size 8,64K --iterations 100 --verify --cpus " + std::to_string(sched_getcpu()));
  ASSERT_EQ(results.size(), 2U);
  EXPECT_EQ(bytes_on_rail(results[1]), 100 * directions() * 65536);
}

INSTANTIATE_TEST_SUITE_P(Rails, CliPerf,
                         testing::Combine(testing::Values("latency", "bandwidth"),
                                          testing::Values("shm", "tcp:lo")),
                         [](const auto& instance) {
                           return std::get<0>(instance.param) + "_" +
                                  std::get<1>(instance.param).substr(0, 3);
                         });

// 21 transfers through a window of 8 end in a burst that is not full.
void expect_exact_payload(const std::string& rail, const std::string& options,
                          const std::vector<std::uint64_t>& sizes, std::uint64_t pages = 1) {
  std::string arguments = "perf " + options + " --iterations 21 --window 8 --rails " + rail;
  for (const auto& size : sizes) {
    arguments += (&size == sizes.data() ? " --size " : ",") + std::to_string(size);
  }
  SCOPED_TRACE(arguments);
  const auto results = objects_from(arguments);
  ASSERT_EQ(results.size(), sizes.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    expect_consistent(results[i], options.substr(0, options.find(' ')), sizes[i],
                      options.ends_with("--verify"));
    // An atomic has payload both ways: its operands, and the values that it fetches.
    const std::uint64_t directions = options.starts_with("atomic") ? 2 : 1;
    EXPECT_EQ(entry_named(results[i].at("rails"), rail).at("bytes"),
              21 * directions * pages * sizes[i]);
  }
}

TEST(CliPerfJson, OneSidedTestsMoveExactlyTheirPayload) {
  for (const auto& [rail, options] :
       {std::pair{"shm", " --verify"}, std::pair{"shm", " --memory shared --target idle --verify"},
        std::pair{"shm", " --memory shared"}, std::pair{"tcp:lo", " --verify"},
        std::pair{"tcp:lo", " --target idle --verify"}}) {
    expect_exact_payload(rail, std::string{"write"} + options, {0, 7, 300001});
    expect_exact_payload(rail, std::string{"read"} + options, {0, 7, 300001});
    expect_exact_payload(rail, std::string{"pages --pages 33"} + options, {1, 576, 16384}, 33);
    expect_exact_payload(rail, std::string{"atomic"} + options, {4, 8, 12, 2048});
  }
}

TEST(CliPerfJson, MessagesCanUseSharedMemory) {
  expect_exact_payload("shm", "bandwidth --memory shared --verify", {8, 300001});
}

TEST(CliPerfJson, ATimedOneSidedRunMovesWholeTransfers) {
  for (const std::string verify : {"", " --verify"}) {
    const auto results = objects_from("perf pages --size 100 --pages 7 --seconds 0.03" + verify);
    ASSERT_EQ(results.size(), 1U);
    const std::uint64_t bytes = entry_named(results[0].at("rails"), "shm").at("bytes");
    EXPECT_TRUE(bytes > 0 && bytes % 700 == 0) << bytes;
  }
}

TEST(CliPerfJson, StreamsSurviveBackPressureAtTheExtremesOfTheWindow) {
  for (const std::string rail : {"shm", "tcp:lo"}) {
    for (const auto& [window, messages] : {std::pair{1, 1000}, std::pair{65536, 70000}}) {
      const std::string arguments = "perf bandwidth --size 200,300 --verify --rails " + rail +
                                    " --window " + std::to_string(window) + " --iterations " +
                                    std::to_string(messages);
      SCOPED_TRACE(arguments);
      const auto results = objects_from(arguments);
      ASSERT_EQ(results.size(), 2U);
      EXPECT_EQ(entry_named(results[0].at("rails"), rail).at("bytes"), messages * 200);
      EXPECT_EQ(entry_named(results[1].at("rails"), rail).at("bytes"), messages * 300);
    }
  }
}

}  // namespace
}  // namespace polyrail::cli
