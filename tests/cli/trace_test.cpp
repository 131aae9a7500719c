// --trace: who writes it, and that it agrees with the result.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <thread>
#include <vector>

#include "command.h"

namespace polyrail::cli {
namespace {

using Json = nlohmann::json;
using testing::HasSubstr;

class CliTrace : public testing::Test {
 protected:
  [[nodiscard]] std::string option() const { return " --trace " + path_; }

  // The lines that are whole.
  [[nodiscard]] std::vector<Json> samples() const {
    std::vector<Json> objects;
    std::ifstream lines{path_};
    for (std::string line; std::getline(lines, line) && !lines.eof();) {
      objects.push_back(Json::parse(line));
    }
    return objects;
  }

  template <typename Predicate>
  [[nodiscard]] bool comes(const Predicate& wanted) const {
    for (int tries = 0; tries < 3000; ++tries) {
      if (std::ranges::any_of(samples(), wanted)) return true;
      std::this_thread::sleep_for(std::chrono::milliseconds{20});
    }
    return false;
  }

 private:
  Descriptor file_{memfd_create("trace", MFD_CLOEXEC)};
  std::string path_ = fmt::format("/proc/{}/fd/{}", getpid(), file_.get());
};

TEST_F(CliTrace, RunsFromNothingToAllOfTheTimedRound) {
  for (const auto& [test, bytes] : {std::pair{"bandwidth", 409600}, std::pair{"latency", 819200},
                                    std::pair{"pages --pages 3", 1228800}}) {
    SCOPED_TRACE(test);
    const Outcome outcome = run(
        fmt::format("perf {} --rails tcp:lo --size 4K --iterations 100 --json", test) + option());
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    const std::vector<Json> lines = samples();
    ASSERT_GE(lines.size(), 2U);
    EXPECT_EQ(lines.front().at("time_s"), 0);
    EXPECT_EQ(lines.front().at("bytes_delivered"), 0);
    EXPECT_EQ(lines.back().at("size"), 4096);
    EXPECT_EQ(lines.back().at("bytes_delivered"), bytes);
    EXPECT_EQ(lines.back().at("rails"), Json::parse(outcome.out).at("rails"));
    EXPECT_GT(lines.back().at("clock_s"), lines.front().at("clock_s"));
  }
}

TEST_F(CliTrace, ShowsAStallWhileItLasts) {
  Command listener{"perf --listen 127.0.0.1:0" + option()};
  const Command client{"perf bandwidth --rails tcp:lo --size 1M --seconds 1000 --connect " +
                       place_of(listener)};
  ASSERT_TRUE(comes([](const Json& line) { return line.at("bytes_delivered") > 0; }));
  ASSERT_EQ(kill(client.pid(), SIGSTOP), 0);
  EXPECT_TRUE(comes([](const Json& line) { return line.at("longest_stall_ms") > 300; }));
}

TEST_F(CliTrace, IsRefusedOnTheSideThatTakesNoDelivery) {
  Command listener{"perf --listen 127.0.0.1:0" + option()};
  const std::string connect = " --connect " + place_of(listener);
  EXPECT_THAT(run("perf bandwidth" + connect + option()).err, HasSubstr("the listener takes"));
  EXPECT_THAT(run("perf latency" + connect).err, HasSubstr("the client takes"));
  EXPECT_EQ(listener.finish().status, 1);
}

TEST_F(CliTrace, AFileThatCannotBeWrittenIsAnError) {
  for (const std::string path : {"/no/such/folder/trace", "/dev/full"}) {
    const Outcome outcome = run("perf bandwidth --size 8 --iterations 1 --trace " + path);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr("--trace: cannot write to '" + path + "'"));
  }
}

}  // namespace
}  // namespace polyrail::cli
