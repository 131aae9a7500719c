// A peer that is stopped is waited for, and one that is killed is not.
#include <gtest/gtest.h>

#include "guest/cables.h"

namespace polyrail::test {
namespace {

TEST(Peer, ThatIsStoppedOutlastsTheTimeoutAndThenGetsEverything) {
  static constexpr auto timeout = 2s;
  static constexpr std::size_t count = 400;  // more than it has buffers posted for
  static constexpr std::size_t size = 8 * kib;
  across(
      {.config = {.peer_timeout = timeout}},
      [](HostSide& side) {
        link_up(side, 1);
        side.other->stop();
        const Buffer buffer = pattern(mib, 1);
        for (std::size_t i = 0; i < count; ++i) {
          ASSERT_TRUE(
              side.endpoint.send(side.peer, 1, ConstBytes(buffer).first(size), {.silent = true}));
        }
        const Request last = side.endpoint.send(side.peer, 1, buffer);
        EXPECT_TRUE(side.pending(last, 2 * timeout));
        EXPECT_EQ(side.endpoint.peer_info(side.peer).status, Status::ok);

        side.other->resume();
        side.meet();
        EXPECT_EQ(side.outcome(last), Status::ok);
        EXPECT_EQ(side.traffic(near_rails[0]).bytes_sent, (count * size) + mib);
        EXPECT_EQ(side.traffic(near_rails[0]).lost_links, 0U);
      },
      [](HostSide& side) {
        link_up(side, 1);
        side.meet();
        side.receive_all(1, size, count);
        side.receive(1, mib);
        EXPECT_EQ(side.traffic(far_rails[0]).bytes_received, (count * size) + mib);
      });
}

// The peer timeout is an hour, so it is not what ends them.
TEST(Peer, ThatIsKilledFailsWhatWaitsForIt) {
  across(
      {},
      [](HostSide& side) {
        link_up(side, 1);
        side.send(1, mib);
        Buffer buffer(2 * mib);
        const Request send = side.endpoint.send(side.peer, 2, Bytes(buffer).first(mib));
        const Request receive = side.endpoint.receive(side.peer, 3, Bytes(buffer).last(mib));
        side.meet();
        side.other->kill();
        EXPECT_EQ(side.outcome(send), Status::peer_dead);
        EXPECT_EQ(side.outcome(receive), Status::peer_dead);
        EXPECT_EQ(side.traffic(near_rails[0]).bytes_direct, mib);
        EXPECT_EQ(side.links(), 0U);
      },
      [](HostSide& side) {
        link_up(side, 1);
        side.receive(1, mib);
        side.arrival(2);
        side.meet();
      });
}

}  // namespace
}  // namespace polyrail::test
