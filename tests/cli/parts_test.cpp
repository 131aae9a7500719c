// The parts of the command that need no process: the pattern, the stopwatch, and parsing.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <set>
#include <stdexcept>
#include <vector>

#include "cpus.h"
#include "perf/pages.h"
#include "perf/pattern.h"
#include "perf/plan.h"
#include "perf/sockets.h"
#include "perf/stopwatch.h"
#include "text.h"

namespace polyrail::cli {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

std::vector<std::byte> filled(const Pattern& pattern, std::size_t size) {
  std::vector<std::byte> buffer(size);
  pattern.fill(buffer);
  return buffer;
}

TEST(CliPattern, FindsAFlippedBitAtEveryOffsetOfEverySize) {
  const Pattern pattern{3, 7};
  for (std::size_t size = 0; size < 100; ++size) {
    auto buffer = filled(pattern, size);
    ASSERT_EQ(pattern.first_mismatch(buffer), std::nullopt);
    for (std::size_t offset = 0; offset < size; ++offset) {
      const std::byte bit = std::byte{1} << (offset % 7);
      buffer[offset] ^= bit;
      ASSERT_EQ(pattern.first_mismatch(buffer), offset);
      buffer[offset] ^= bit;
    }
  }
}

TEST(CliPattern, FindsAStaleMessageFromThisRoundOrAnother) {
  const auto stale = filled({1, 5}, 8);
  for (std::uint64_t later = 6; later < 70000; ++later) {
    ASSERT_NE(Pattern(1, later).first_mismatch(stale), std::nullopt) << later;
  }
  EXPECT_THROW(Pattern(2, 5).check(stale), std::runtime_error);
}

TEST(CliPattern, FindsOneStalePageAndSwappedPages) {
  const Pattern pattern{0, 64};
  auto partly_stale = filled(pattern, 16384);
  std::copy_n(filled({0, 0}, 16384).begin() + 8192, 4096, partly_stale.begin() + 8192);
  EXPECT_EQ(pattern.first_mismatch(partly_stale).value_or(0) / 8, 8192U / 8);

  auto swapped = filled(pattern, 16384);
  std::swap_ranges(swapped.begin() + 4096, swapped.begin() + 8192, swapped.begin() + 8192);
  EXPECT_EQ(pattern.first_mismatch(swapped).value_or(0) / 8, 4096U / 8);
}

TEST(CliPages, TheTwoListsAreUnrelatedPermutations) {
  const Round round{.size = 1, .pages = 1000};
  const Pages ours{round, Role::client};
  const Pages theirs{round, Role::server};
  for (const PageList list : {ours.list(), theirs.list()}) {
    EXPECT_EQ(std::set(list.begin(), list.end()).size(), 1000U);
    EXPECT_EQ(std::ranges::max(list), 999U);
  }
  int coincidences = 0;
  for (std::size_t i = 1; i < round.pages; ++i) {
    coincidences += ours.list()[i] == theirs.list()[i] ? 1 : 0;
    coincidences += ours.list()[i] == ours.list()[i - 1] + 1 ? 1 : 0;
    coincidences += theirs.list()[i] == theirs.list()[i - 1] + 1 ? 1 : 0;
  }
  EXPECT_LT(coincidences, 15);
}

// A stopwatch in made-up time.
struct Stream {
  explicit Stream(std::size_t size) : stopwatch(size, now) {}

  // Gives the number of clock readings.
  int deliver(int messages, std::chrono::nanoseconds each) {
    int readings = 0;
    for (int i = 0; i < messages; ++i) {
      now += each;
      if (!stopwatch.tick()) continue;
      stopwatch.read(now);
      ++readings;
    }
    return readings;
  }

  Stopwatch::Clock::time_point now{};
  Stopwatch stopwatch;
};

TEST(CliStopwatch, SeesAStallAmongFastMessagesWithFewReadings) {
  Stream stream{8};
  EXPECT_LT(stream.deliver(100000, 20ns), 120);
  stream.deliver(1, 30ms);
  stream.deliver(100000, 20ns);
  EXPECT_GE(stream.stopwatch.longest_gap(), 30ms);
  EXPECT_LE(stream.stopwatch.longest_gap(), 30ms + 100us);
  EXPECT_EQ(stream.stopwatch.read(stream.now), 34ms);
}

TEST(CliStopwatch, ReadsAtEveryMessageOnceTheyAreSlowOrLarge) {
  Stream slowing{8};
  slowing.deliver(100000, 20ns);
  slowing.deliver(3000, 1ms);
  EXPECT_EQ(slowing.deliver(100, 1ms), 100);
  EXPECT_EQ(Stream{1 << 20}.deliver(100, 1us), 100);
}

TEST(CliText, SizesAreTakenAsPeopleTypeThem) {
  EXPECT_EQ(parse_size("0"), 0U);
  EXPECT_EQ(parse_size("8B"), 8U);
  for (const char* text : {"65536", "64k", "64K", " 64 KiB ", "64kb", "64Ki", "0.0625M"}) {
    EXPECT_EQ(parse_size(text), 65536U) << text;
  }
  EXPECT_EQ(parse_size("4.5G"), 4831838208U);
  EXPECT_EQ(parse_size("4294967297"), 4294967297U);
  for (const char* text : {"", "K", ".", "-1", "1.5", "0.1K", "1e3", "4KK", "1 2", "99999999T"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(CliText, FiguresHaveThreeDigitsAndSizesAreExact) {
  EXPECT_EQ(format_size(0), "0 B");
  EXPECT_EQ(format_size(4097), "4097 B");
  EXPECT_EQ(format_size(std::uint64_t{5} << 30U), "5 GiB");
  EXPECT_EQ(format_scaled(12.34e9, "B/s"), "12.3 GB/s");
  EXPECT_EQ(format_scaled(999.7e3, "B/s"), "1.00 MB/s");
  EXPECT_EQ(format_nanoseconds(139.4), "139 ns");
  EXPECT_EQ(format_nanoseconds(9800), "9.80 us");
}

TEST(CliCpus, ListsAndRangesAreSharedOutInHalves) {
  const auto [first, second] = share_out(parse_cpus("0-2, 8"));
  EXPECT_THAT(first, ElementsAre(0, 1));
  EXPECT_THAT(second, ElementsAre(2, 8));
  EXPECT_EQ(share_out({3}), std::pair(Cpus{3}, Cpus{3}));
  for (const char* text : {"", "0,", "3-1", "1-2-3", "-1", "0-99999999999"}) {
    EXPECT_THROW(parse_cpus(text), std::runtime_error) << text;
  }
}

TEST(CliHostPort, AnIpv6AddressNeedsBrackets) {
  EXPECT_EQ(HostPort::parse("", "[::1]:7400").host, "::1");
  EXPECT_EQ(HostPort::parse("", "[::1]:7400").text(), "[::1]:7400");
  EXPECT_EQ(HostPort::parse("", "localhost:65535").port, 65535);
  for (const char* text :
       {"", "::1:7400", "[::1]", "[:7400", ":7400", "localhost", "localhost:65536"}) {
    EXPECT_THROW(HostPort::parse("", text), std::runtime_error) << text;
  }
}

TEST(CliPlan, TheWindowIsCappedAt256MiBButNeverEmpty) {
  const Plan plan{.test = cli::Test::bandwidth, .sizes = {8}};
  EXPECT_EQ(plan.window_for(0), 64U);
  EXPECT_EQ(plan.window_for(4 << 20), 64U);
  EXPECT_EQ(plan.window_for(64 << 20), 4U);
  EXPECT_EQ(plan.window_for(std::uint64_t{5} << 30U), 1U);
  const Plan paged{.test = cli::Test::pages, .sizes = {8}, .pages = 100000};
  EXPECT_EQ(paged.window_for(576), 4U);
  EXPECT_EQ(paged.window_for(4096), 1U);
}

TEST(CliPlan, NamesOnlyTheVariantsInUse) {
  EXPECT_EQ((Plan{.test = cli::Test::bandwidth, .sizes = {8}}.encode()), "bandwidth,plain,64,8");
  const std::string text = "pages+shared+idle+pages=9,verify,2,576";
  EXPECT_EQ(Plan::decode(text).encode(), text);
}

TEST(CliPlan, SurvivesTheWireAndIsBoundedOnArrival) {
  const Plan plan = Plan::decode(
      Plan{.test = cli::Test::bandwidth, .sizes = {0, 5000000000}, .window = 7, .verify = true}
          .encode());
  EXPECT_EQ(plan.test, cli::Test::bandwidth);
  EXPECT_THAT(plan.sizes, ElementsAre(0, 5000000000));
  EXPECT_EQ(plan.window, 7U);
  EXPECT_TRUE(plan.verify);

  const Plan too_long{.sizes = std::vector<std::uint64_t>(Plan::max_sizes + 1)};
  EXPECT_THROW(Plan::decode(too_long.encode()), std::runtime_error);
  for (const char* text :
       {"", "latency", "latency,plain,1", "speed,plain,1,8", "write+tape,plain,1,8",
        "pages+pages=0,plain,1,8", "atomic,plain,1,4096", "latency,maybe,1,8", "latency,plain,0,8",
        "latency,plain,65537,8", "latency,plain,1,-8", "latency,plain,1,1099511627777"}) {
    EXPECT_THROW(Plan::decode(text), std::runtime_error) << text;
  }
}

}  // namespace
}  // namespace polyrail::cli
