// How a peer is named to people: by its rank, its host and its pid.
#include <gmock/gmock.h>
#include <sys/utsname.h>

#include "support/inspect.h"
#include "support/path.h"

namespace polyrail::test {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

std::string host_and_pid(pid_t pid) {
  utsname names{};
  uname(&names);
  return std::string("host ") + std::data(names.nodename) + ", pid " + std::to_string(pid);
}

// A peer that greets us, and then idles. `rank` may be empty.
Child spawn_rank(const Config& config, const char* rank) {
  setenv("OMPI_COMM_WORLD_RANK", rank, 1);
  struct Unset {
    ~Unset() { unsetenv("OMPI_COMM_WORLD_RANK"); }
  } const afterwards;
  return spawn(config, [](Side& side) {
    side.greet();
    side.meet();
  });
}

PATH_SUITE(Naming, each_rail);

TEST_P(Naming, ARankIsNamedInItsDetailItsEventsAndTheLogAlsoOnceItHasDied) {
  on_path([&] {
    Child child = spawn_rank(config, "7");
    const std::string origin = "rank 7, " + host_and_pid(child.pid());
    const CapturedLog log;
    Side side(config, child.line());
    side.greet();
    side.meet();
    EXPECT_EQ(side.endpoint.peer_info(side.peer).detail, origin);

    child.kill();
    EXPECT_EQ(side.failure(), Status::peer_dead);
    EXPECT_THAT(side.endpoint.peer_info(side.peer).detail, StartsWith(origin + ": "));
    const std::vector<Event> events = side.endpoint.events();
    EXPECT_GE(events.size(), 3U);
    for (const Event& event : events) EXPECT_THAT(event.detail, StartsWith(origin));
    EXPECT_THAT(log.text(), HasSubstr("warn: peer 0 (" + origin + "): peer_dead"));
  });
}

// Over TCP a message may be unacknowledged when its receiver dies, which is worth a warning anyway.
TEST(IdleDeaths, OnlyThatOfTheFirstRankGetsAWarning) {
  isolated([] {
    const Config config{.rails = "shm"};
    std::array children{spawn_rank(config, ""), spawn_rank(config, "1"), spawn_rank(config, "2")};
    const CapturedLog log;
    const auto endpoint = std::make_shared<Endpoint>(Context(config));
    for (Child& child : children) {
      Side side(endpoint, child.line());
      side.greet();
      side.meet();
      child.kill();
      EXPECT_EQ(side.failure(), Status::peer_dead);
      EXPECT_THAT(endpoint->peer_info(side.peer).detail, HasSubstr(host_and_pid(child.pid())));
    }
    EXPECT_EQ(log.lines_with("peer_dead"), 1U);
    EXPECT_EQ(log.lines_with("(rank 1, "), 1U);
  });
}

TEST_P(Naming, APeerThatTakesAnothersIndexDoesNotTakeItsName) {
  on_path([&] {
    Child child = spawn_rank(config, "7");
    Side side(config, child.line());
    side.greet();
    side.meet();
    child.kill();
    EXPECT_EQ(side.failure(), Status::peer_dead);
    EXPECT_EQ(side.endpoint.remove_peer(side.peer), Status::ok);
    const Peer next = side.endpoint.add_peer(side.endpoint.address());
    EXPECT_EQ(next.index, side.peer.index);
    EXPECT_EQ(side.endpoint.peer_info(next).detail, "");
  });
}

}  // namespace
}  // namespace polyrail::test
