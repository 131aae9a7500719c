// One engine among ten thousand others.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "engine/closing.h"
#include "simulation/world.h"
#include "support/patience.h"
#include "support/pattern.h"

namespace polyrail::sim {
namespace {

using namespace std::chrono_literals;

TEST(Scale, TenThousandPeersCallAtOnceOutliveACutAndLeave) {
  constexpr std::size_t count = test::sanitized ? 300 : 10'000;
  // Every tenth message waits for its receive, and comes in chunks.
  const auto size_of = [](std::size_t index) -> std::size_t {
    return index % 10 == 0 ? 20'000 : 64;
  };
  std::vector<test::Buffer> sent;
  std::vector<test::Buffer> gathered;
  std::vector<test::Buffer> returned;
  World world(1);
  world.tick = 500us;  // each step visits every node
  Node& hub = world.add_node();
  std::vector<Node*> spokes;
  for (std::size_t i = 0; i < count; ++i) {
    Node& spoke = *spokes.emplace_back(&world.add_node());
    const Peer peer = spoke.add(hub);
    ASSERT_TRUE(spoke.send(peer, i, sent.emplace_back(test::pattern(size_of(i), i))));
    ASSERT_TRUE(spoke.receive(peer, i, returned.emplace_back(size_of(i))));
    ASSERT_TRUE(hub.receive(any_peer, i, gathered.emplace_back(size_of(i))));
  }
  ASSERT_TRUE(world.run_until([&] { return hub.completions.size() == count; }));

  std::set<std::uint32_t> indices;
  for (const Completion& arrival : std::exchange(hub.completions, {})) {
    ASSERT_EQ(arrival.status, Status::ok);
    ASSERT_EQ(arrival.peer, hub.add(*spokes.at(arrival.tag)));
    indices.insert(arrival.peer.index);
    ASSERT_TRUE(hub.send(arrival.peer, arrival.tag, gathered[arrival.tag]));
  }
  EXPECT_EQ(indices.size(), count);
  EXPECT_LE(*indices.rbegin(), count);

  world.network.set(hub.host, 0, Fault::severed);
  ASSERT_TRUE(world.run_until([&] {
    return hub.completions.size() == count &&
           std::ranges::all_of(spokes, [](Node* spoke) { return spoke->completions.size() == 2; });
  }));
  for (const auto& node : world.nodes()) {
    for (const Completion& each : node->completions) ASSERT_EQ(each.status, Status::ok);
  }
  EXPECT_TRUE(returned == sent);

  engine::begin_close(hub.engine);
  hub.settle();
  ASSERT_TRUE(world.run_until([&] { return hub.engine.channels == 0; }));
  EXPECT_EQ(hub.engine.undelivered, 0U);
}

}  // namespace
}  // namespace polyrail::sim
