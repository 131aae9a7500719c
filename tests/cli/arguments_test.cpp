// Help, tables for people, and what the command says to bad arguments and settings.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <polyrail/context.h>

#include <string>
#include <utility>
#include <vector>

#include "command.h"

namespace polyrail::cli {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::StartsWith;

TEST(CliHelp, NamesTheSubcommands) {
  const Outcome outcome = run("--help");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("info"), HasSubstr("perf")));
}

TEST(CliHelp, NamesEveryOptionOfPerf) {
  const Outcome outcome = run("perf --help");
  EXPECT_EQ(outcome.status, 0);
  for (const char* word :
       {"latency",  "bandwidth", "write",     "read",         "pages",    "atomic",   "--pages",
        "--target", "--size",    "--seconds", "--iterations", "--window", "--rails",  "--memory",
        "--cpus",   "--verify",  "--json",    "--trace",      "--listen", "--connect"}) {
    EXPECT_THAT(outcome.out, HasSubstr(word));
  }
}

TEST(CliHelp, VersionIsTheLibrarys) {
  const Outcome outcome = run("--version");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out, std::string{"polyrail "} + version() + "\n");
}

TEST(CliTables, InfoSeparatesFoundFromAbsentAndShowsSources) {
  const Outcome outcome = run("info", {.environment = {"POLYRAIL_RAILS=tcp:lo"}});
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(
      outcome.out,
      ContainsRegex(
          "Rails found\n  tcp:lo .*Rails absent.*\n  shm .*Registration caches\n  .*Settings"));
  EXPECT_THAT(outcome.out, ContainsRegex("POLYRAIL_RAILS +tcp:lo +environment"));
}

TEST(CliTables, PerfPrintsARowPerSizeAndNoProgressOffATerminal) {
  const Outcome outcome = run("perf latency --size 8,4k --iterations 20 --verify --memory malloc");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, ContainsRegex("verified\n +size +latency [^\n]*\n"
                                         " +8 B [^\n]* inline +shm\n +4 KiB [^\n]* shm\n$"));
  EXPECT_EQ(outcome.err, "");
}

TEST(CliErrors, BadArgumentsAreNamedOnStderrWithStatusOne) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "info, perf or run"},
      {"frobnicate", "frobnicate"},
      {"info --bogus", "--bogus"},
      {"perf", "latency, bandwidth, write, read, pages or atomic"},
      {"perf speed", "'speed'"},
      {"perf write --pages 4", "only the 'pages' test"},
      {"perf pages --pages 4194305", "--pages"},
      {"perf pages --size 0", "a page cannot be empty"},
      {"perf pages --size 1T --pages 2", "the limit is 1 TiB"},
      {"perf atomic --size 6", "a multiple of 4"},
      {"perf atomic --size 4K", "from 4 to 2048"},
      {"perf write --target asleep", "'asleep'"},
      {"perf latency --target idle", "only one-sided tests"},
      {"perf write --size 1T --memory shared", "not enough memory"},
      {"perf latency --memory tape", "--memory"},
      {"perf latency --size", "--size"},
      {"perf latency --size 8,,4", "--size"},
      {"perf latency --size 4Q", "'4Q'"},
      {"perf latency --size=-1", "--size"},
      {"perf latency --size 2T", "the limit is 1 TiB"},
      {"perf latency --size 1T", "not enough memory"},
      {"perf latency --seconds 0", "--seconds"},
      {"perf latency --seconds nan", "--seconds"},
      {"perf latency --iterations 0", "--iterations"},
      {"perf latency --seconds 1 --iterations 1", "excludes"},
      {"perf bandwidth --window 0", "--window"},
      {"perf bandwidth --window 65537", "--window"},
      {"perf latency --cpus one", "--cpus"},
      {"perf latency --cpus 1023", "CPU 1023"},
      {"perf latency --rails pigeon", "pigeon"},
      {"perf latency --rails ^shm,tcp", "no rail is available"},
      {"perf --listen 7400", "HOST:PORT"},
      {"perf latency --connect 127.0.0.1:0", "--connect"},
      {"perf latency --listen 127.0.0.1:1 --connect 127.0.0.1:1", "excludes"}};
  for (const auto& [arguments, complaint] : cases) {
    SCOPED_TRACE(arguments);
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, AllOf(StartsWith("polyrail"), HasSubstr(complaint)));
  }
}

TEST(CliErrors, ABadSettingIsNamedOnce) {
  for (const char* arguments : {"info", "perf latency", "perf --listen 127.0.0.1:0"}) {
    SCOPED_TRACE(arguments);
    const Outcome outcome = run(arguments, {.environment = {"POLYRAIL_PEER_TIMEOUT=soon"}});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, testing::MatchesRegex("[^\n]*POLYRAIL_PEER_TIMEOUT[^\n]*\n"));
  }
}

TEST(CliErrors, AMisspeltSettingWarnsAndSuggests) {
  const Outcome outcome = run("info", {.environment = {"POLYRAIL_RAIL=shm"}});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("POLYRAIL_RAILS"));
}

}  // namespace
}  // namespace polyrail::cli
