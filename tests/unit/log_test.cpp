// What reaches stderr, and in how many pieces.
#include "base/log.h"

#include <gmock/gmock.h>
#include <polyrail/log.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <csignal>

#include "base/printable.h"

namespace polyrail {
namespace {

using testing::ElementsAre;

// Puts a packet socket in stderr's place, so that each write can be told from the next.
class Logging : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends_.data()), 0);
    dup2(ends_[1], STDERR_FILENO);
  }

  void TearDown() override {
    dup2(real_stderr_, STDERR_FILENO);
    for (const int descriptor : {ends_[0], ends_[1], real_stderr_}) close(descriptor);
  }

  std::vector<std::string> writes() {
    std::vector<std::string> packets;
    std::string buffer(65536, '\0');
    for (;;) {
      const ssize_t length = recv(ends_[0], buffer.data(), buffer.size(), MSG_DONTWAIT);
      if (length <= 0) return packets;
      packets.push_back(buffer.substr(0, length));
    }
  }

 private:
  int real_stderr_ = dup(STDERR_FILENO);
  std::array<int, 2> ends_{-1, -1};
};

TEST_F(Logging, WritesEachLineInOnePiece) {
  const Log log(LogLevel::debug);
  log.write(LogLevel::warn, "{} of {} after {:.1f} s", 1, "tcp:lo", 0.25F + 1.25F);
  log.write(LogLevel::debug, "more");
  EXPECT_THAT(writes(),
              ElementsAre("polyrail: warn: 1 of tcp:lo after 1.5 s\n", "polyrail: debug: more\n"));
}

TEST_F(Logging, GoesToASinkInsteadWhileThereIsOne) {
  static std::vector<std::pair<LogLevel, std::string>> heard;
  heard.clear();
  const Log log(LogLevel::warn);
  set_log_sink(
      [](LogLevel level, std::string_view text) noexcept { heard.emplace_back(level, text); });
  log.write(LogLevel::warn, "two\n{}", "lines");
  log.write(LogLevel::info, "unheard");
  set_log_sink(nullptr);
  log.write(LogLevel::error, "back");
  EXPECT_THAT(heard, ElementsAre(testing::Pair(LogLevel::warn, R"(two\x0alines)")));
  EXPECT_THAT(writes(), ElementsAre("polyrail: error: back\n"));
}

TEST_F(Logging, LeavesOutWhatIsBelowItsLevel) {
  Log(LogLevel::off).write(LogLevel::error, "unheard");
  Log(LogLevel::warn).write(LogLevel::info, "unheard");
  Log(LogLevel::warn).write(LogLevel::error, "heard");
  EXPECT_THAT(writes(), ElementsAre("polyrail: error: heard\n"));
}

TEST_F(Logging, KeepsAnArgumentFromStartingASecondLine) {
  Log(LogLevel::info).write(LogLevel::info, "peer {}", "a\nb");
  EXPECT_THAT(writes(), ElementsAre("polyrail: info: peer a\\x0ab\n"));
}

TEST_F(Logging, CutsALongLineBetweenCharacters) {
  std::string text = "x";
  while (text.size() < 10'000) text += "\u00b5";
  Log(LogLevel::warn).write(LogLevel::warn, "{}", text);
  const std::vector<std::string> lines = writes();
  ASSERT_EQ(lines.size(), 1U);
  EXPECT_LE(lines[0].size(), std::size_t{PIPE_BUF});
  EXPECT_TRUE(lines[0].ends_with("\u00b5...\n"));
}

TEST_F(Logging, ReportsABadFormatInsteadOfThrowing) {
  Log(LogLevel::warn).write(LogLevel::warn, "{:{}}", "negative width", -1);
  EXPECT_THAT(writes(), ElementsAre("polyrail: error: a log message could not be formatted\n"));
}

TEST_F(Logging, ToAPipeWithNoReaderLeavesTheProcessAndErrnoAlone) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  dup2(ends[1], STDERR_FILENO);
  for (const int end : ends) close(end);
  const auto before = std::signal(SIGPIPE, SIG_DFL);

  errno = ENOENT;
  Log(LogLevel::warn).write(LogLevel::warn, "unheard");
  EXPECT_EQ(errno, ENOENT);
  EXPECT_EQ(std::signal(SIGPIPE, before), SIG_DFL);
}

TEST(Printable, KeepsPlainTextInAnyScript) {
  const std::string text = "tcp:eth0 \\ 200\u00b5s \u65e5\u672c \U0001f680";
  EXPECT_EQ(printable(text), text);
}

TEST(Printable, EscapesControlCharacters) {
  EXPECT_EQ(printable(std::string("\0\t\033[\x7f", 5)), R"(\x00\x09\x1b[\x7f)");
  EXPECT_EQ(printable("\xc2\x9b"), R"(\xc2\x9b)");
}

TEST(Printable, EscapesBrokenUtf8) {
  EXPECT_EQ(printable("\xff \xe6\x97"), R"(\xff \xe6\x97)");
  EXPECT_EQ(printable("\xc3("), R"(\xc3()");
  EXPECT_EQ(printable("\xe0\x80\x8a"), R"(\xe0\x80\x8a)");
  EXPECT_EQ(printable("\xed\xa0\x80"), R"(\xed\xa0\x80)");
}

}  // namespace
}  // namespace polyrail
