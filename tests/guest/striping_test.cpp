// Large messages over two cables at once.
#include <gtest/gtest.h>

#include "guest/cables.h"

namespace polyrail::test {
namespace {

constexpr std::size_t size = (4 * mib) + 13;
constexpr std::size_t a_share = 2 * mib;
constexpr std::uint64_t most_messages = 20;

TEST(Striping, EachCableCarriesAShareByRdma) {
  across(
      {.cables = 2},
      [](HostSide& side) {
        link_up(side, 2);
        const Path path = side.endpoint.path(side.peer, Buffer(size));
        EXPECT_EQ(path.method, "rdma") << path.reason;
        const std::array before{bytes_on_cable(0), bytes_on_cable(1)};
        const auto sent = [&](int cable) { return side.traffic(near_rails.at(cable)).bytes_sent; };
        std::uint64_t count = 0;
        while (count < most_messages && std::min(sent(0), sent(1)) < a_share) {
          side.line.put(++count);
          side.send(count, size);
        }
        side.line.put(0);
        EXPECT_EQ(sent(0) + sent(1), count * size);
        EXPECT_EQ(side.endpoint.traffic().size(), 2U) << "the control connection has no row";
        for (const int cable : {0, 1}) {
          EXPECT_GE(sent(cable), a_share);
          EXPECT_GE(bytes_on_cable(cable) - before.at(cable), a_share);
        }
      },
      [](HostSide& side) {
        link_up(side, 2);
        std::uint64_t total = 0;
        for (std::uint64_t tag = side.line.get(); tag != 0; tag = side.line.get()) {
          side.receive(tag, size);
          total += size;
        }
        const RailTraffic first = side.traffic(far_rails[0]);
        const RailTraffic second = side.traffic(far_rails[1]);
        EXPECT_EQ(first.bytes_received + second.bytes_received, total);
        for (const RailTraffic& rail : {first, second}) {
          EXPECT_GT(rail.bytes_direct, rail.bytes_received / 2) << rail.name;
        }
      });
}

}  // namespace
}  // namespace polyrail::test
