// The live view: its lines, and the real command on a pseudo-terminal.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <string>

#include "base/printable.h"
#include "command.h"
#include "fail.h"
#include "panel.h"
#include "perf/live_view.h"
#include "perf/rails.h"
#include "perf/sockets.h"
#include "text.h"

namespace polyrail::cli {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;

const std::string erased = "\r\033[J";

// A pseudo-terminal for one command's stderr.
class Screen {
 public:
  explicit Screen(const std::string& arguments, const std::string& kind = "xterm")
      : command_(arguments, {.environment = {"TERM=" + kind}, .err = open_terminal().get()}) {}

  Command& command() { return command_; }

  void await(const std::string& pattern) {
    while (!testing::Value(shown_, ContainsRegex(pattern))) {
      if (!read_more()) fail("'{}' was never shown in: {}", pattern, printable(shown_));
    }
  }

  const std::string& all_shown() {
    while (read_more()) {
    }
    return shown_;
  }

 private:
  [[nodiscard]] Descriptor open_terminal() const {
    if (unlockpt(screen_.get()) != 0) fail("no pseudo-terminal: {}", error_text());
    return Descriptor{open(ptsname(screen_.get()), O_WRONLY | O_NOCTTY | O_CLOEXEC)};
  }

  // False once the command has ended.
  bool read_more() {
    if (std::chrono::steady_clock::now() > deadline_ || !await_events(screen_, POLLIN, deadline_)) {
      fail("gave up waiting, after: {}", printable(shown_));
    }
    std::array<char, 4096> chunk{};
    const ssize_t got = read(screen_.get(), chunk.data(), chunk.size());
    if (got > 0) shown_.append(chunk.data(), got);
    return got > 0;
  }

  Descriptor screen_{posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC)};
  Command command_;
  std::string shown_;
  std::chrono::steady_clock::time_point deadline_ =
      std::chrono::steady_clock::now() + std::chrono::minutes{1};
};

TEST(CliLive, ShowsEachRailAndItsEventsWhileTheRunGoesOn) {
  for (const std::string test : {"latency", "bandwidth", "write"}) {
    Screen screen{"perf " + test + " --rails tcp:lo --size 4K --seconds 1000"};
    screen.await("measuring 4 KiB: [0-9]+%\r\n  tcp:lo  \\[#{20}\\] 100% +[0-9.]+ [kMG]?B/s  up");
    screen.await("[0-9.]+ s  tcp:lo is up");
  }
}

TEST(CliLive, GoesOnWhileNothingIsDelivered) {
  Command listener{"perf --listen 127.0.0.1:0"};
  Screen screen{"perf latency --rails tcp:lo --size 8 --seconds 1000 --connect " +
                place_of(listener)};
  screen.await("measuring[^\n]*\n[^\n]*100%");
  ASSERT_EQ(kill(listener.pid(), SIGSTOP), 0);
  screen.await("100%[^%]*measuring[^\n]*\n[^\n]* 0% +0 B/s  up");
}

TEST(CliLive, IsErasedAtTheEndAndStaysOutOfStdout) {
  Screen screen{"perf latency --size 8 --iterations 10"};
  EXPECT_THAT(screen.all_shown(), testing::AllOf(HasSubstr("measuring 8 B"), EndsWith(erased)));
  const Outcome outcome = screen.command().finish();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out.find_first_of("\r\033"), std::string::npos);
}

TEST(CliLive, IsErasedWhenASignalEndsTheRun) {
  Screen screen{"perf latency --size 8 --seconds 1000"};
  screen.await("measuring[^\n]*\n[^\n]*100%");
  ASSERT_EQ(kill(screen.command().pid(), SIGTERM), 0);
  EXPECT_THAT(screen.all_shown(), EndsWith(erased));
  EXPECT_EQ(screen.command().finish().status, 128 + SIGTERM);
}

TEST(CliLive, IsAbsentWithJsonAndOnADumbTerminal) {
  const std::string arguments = "perf latency --rails tcp:lo --size 8 --iterations 10";
  EXPECT_EQ(Screen{arguments + " --json"}.all_shown(), "");
  EXPECT_EQ(Screen(arguments, "dumb").all_shown(), "");
}

TEST(CliLive, SharesAndRatesAreThoseSinceTheLastDrawing) {
  const Sample before{.time = {}, .rails = {{"tcp:a", 9000}, {"tcp:bb", 0}, {"tcp:c", 70}}};
  const Sample now{.time = before.time + std::chrono::milliseconds{500},
                   .rails = {{"shm", 0, RailState::idle},
                             {"tcp:a", 10000, RailState::suspect},
                             {"tcp:bb", 3000, RailState::up},
                             {"tcp:c", 70, RailState::down}}};
  EXPECT_THAT(rail_lines(before, now),
              ElementsAre("  tcp:a   [#####               ]  25%  2.00 kB/s  suspect",
                          "  tcp:bb  [###############     ]  75%  6.00 kB/s  up",
                          "  tcp:c   [                    ]   0%      0 B/s  down"));
}

TEST(CliLive, TextStaysTextAndWithinTheScreen) {
  EXPECT_EQ(drawing_of({"a\033[2J", "\n\x9b", "0123456789", "0123456\u00e9", "no room"}, 5, 9),
            erased + "\na\\x1b[2J\n\\x0a\\x9b\n01234567\n0123456\r\033[4A");
}

TEST(CliRails, TheStateIsThatOfTheBestLink) {
  const auto state = [](const RailTraffic& rail) {
    return std::string{name_of(rail_use({rail}).front().state)};
  };
  EXPECT_EQ(state({.name = "a"}), "idle");
  EXPECT_EQ(state({.name = "a", .links = 2, .suspect_links = 1, .lost_links = 1}), "up");
  EXPECT_EQ(state({.name = "a", .links = 2, .suspect_links = 2}), "suspect");
  EXPECT_EQ(state({.name = "a", .lost_links = 1}), "down");
}

TEST(CliRails, BytesArePayloadWithoutRepeats) {
  EXPECT_EQ(total_bytes(rail_use(
                {{.name = "a", .bytes_sent = 1, .bytes_received = 2, .bytes_repeated = 4}})),
            3U);
}

}  // namespace
}  // namespace polyrail::cli
