// What happens when a sender runs out of credit, in virtual time.
#include <gtest/gtest.h>

#include <array>

#include "simulation/world.h"

namespace polyrail::sim {
namespace {

using namespace std::chrono_literals;

// A receive that waited for the answer to its CTS would have to store all that came before that
// answer, and a stream would never again get ahead of its credit.
TEST(Credit, APayloadThatFollowsItsRtsServesTheReceiveThatHasMatchedMeanwhile) {
  World world{1};
  Node& a = world.add_node();
  Node& b = world.add_node();
  const Peer to = a.add(b);
  std::array<std::byte, 8> out{std::byte{7}};
  std::array<std::byte, 8> in{};
  const std::size_t covered = NodeOptions{}.eager_credit / wire::credit_unit / wire::credit_cost(8);
  for (std::size_t i = 0; i < covered; ++i) ASSERT_TRUE(a.send(to, 1, out));
  ASSERT_TRUE(a.send(to, 2, out));
  world.run_for(50ms);
  ASSERT_EQ(a.completions.size(), covered);

  for (std::size_t i = 0; i < covered; ++i) ASSERT_TRUE(b.receive(any_peer, 1, in));
  const engine::Channel& channel = *a.channel_to(b.identity());
  ASSERT_FALSE(channel.tag.unsent_payloads.empty());
  ASSERT_TRUE(world.run_until([&] { return channel.tag.unsent_payloads.empty(); }));
  a.stopped = true;
  b.completions.clear();
  in = {};
  ASSERT_EQ(b.total(&rail::Traffic::received), covered * out.size());
  ASSERT_TRUE(b.receive(any_peer, 2, in));
  EXPECT_EQ(world.next_completion(b, 50ms).status, Status::ok);
  EXPECT_EQ(in, out);

  a.stopped = false;
  a.completions.clear();
  EXPECT_EQ(world.next_completion(a).status, Status::ok);
  EXPECT_EQ(a.total(&rail::Traffic::sent), (covered + 1) * out.size());
  EXPECT_EQ(b.total(&rail::Traffic::received), (covered + 1) * out.size());
}

}  // namespace
}  // namespace polyrail::sim
