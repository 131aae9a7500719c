// POLYRAIL_REPORT: what an endpoint says of its traffic when it closes.
#include <gmock/gmock.h>

#include "support/inspect.h"
#include "support/path.h"

namespace polyrail::test {
namespace {

// Sends `small` bytes to itself, and returns what closing printed.
std::string printed_on_close(const Config& config) {
  const CapturedLog log;
  Endpoint endpoint{Context(config)};
  const Peer self = endpoint.add_peer(endpoint.address());
  Buffer buffer(small);
  EXPECT_EQ(endpoint.inject(self, 1, buffer), Status::ok);
  EXPECT_EQ(endpoint.wait(endpoint.receive(self, 1, buffer), patience).status, Status::ok);
  EXPECT_EQ(log.text(), "");
  endpoint.close(patience);
  endpoint.close(patience);
  return log.text();
}

std::string traffic_line(const std::string& rank) {
  return "polyrail: traffic of " + rank + "pid " + std::to_string(getpid()) +
         ", on self: sent 100, received 100, direct 0, repeated 0, links lost 0\n";
}

TEST(Report, IsOffUnlessAskedFor) { EXPECT_EQ(printed_on_close({.rails = "shm"}), ""); }

TEST(Report, GivesEachRailThatCarriedAnythingOnceWhateverTheLogLevel) {
  EXPECT_EQ(printed_on_close({.rails = "shm", .log = LogLevel::off, .report = true}),
            traffic_line(""));
}

TEST(Report, NamesTheLaunchersRankIfThatIsANumber) {
  for (const auto& [value, words] : {std::pair{"7", "rank 7, "}, {"7\n", ""}, {"", ""}}) {
    setenv("OMPI_COMM_WORLD_RANK", value, 1);
    const std::string printed = printed_on_close({.rails = "shm", .report = true});
    unsetenv("OMPI_COMM_WORLD_RANK");
    EXPECT_EQ(printed, traffic_line(words));
  }
}

}  // namespace
}  // namespace polyrail::test
