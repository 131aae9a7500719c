// Frames from a peer that keeps no rules. The seed replays a failure.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "engine/rma/write_lease.h"
#include "engine/stream/chunk_acks.h"
#include "engine/stream/control.h"
#include "simulation/world.h"

namespace polyrail::sim {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t part = 4096;
constexpr std::byte untouched{0x5a};

// Near the edges that a check could get wrong.
std::uint64_t awkward(Network& network) {
  constexpr std::array<std::uint64_t, 6> edges{0,         8, 256, part, std::uint64_t{1} << 63U,
                                               UINT64_MAX};
  return edges[network.below(network.below(2) == 0 ? 4 : edges.size())] + network.below(2);
}

// An ask that is well formed up to its layout, or any body at all.
std::vector<std::byte> body_for(Network& network, wire::Type type, std::uint64_t region) {
  std::vector<std::byte> body(sizeof(wire::RmaHeader) + 8 + (8 * network.below(8)));
  for (std::size_t at = 0; at < body.size(); at += 8) store(&body[at], awkward(network));
  if (type != wire::Type::ask) return body;
  const auto small = [&](std::uint64_t bound) {
    return static_cast<std::uint8_t>(network.below(bound));
  };
  std::byte* const layout = store(body.data(), wire::RmaHeader{.request = network.below(50),
                                                               .region = {.id = region},
                                                               .verb = wire::Verb{small(4)},
                                                               .flags = small(4),
                                                               .atomic_op = small(10),
                                                               .atomic_type = small(7)});
  store(store(layout, std::uint32_t{small(3)}), std::uint32_t{small(3)});
  return body;
}

TEST(BadOneSidedFrames, EndOnlyTheirChannelAndTouchNothingBeyondTheRights) {
  std::uint64_t served = 0;
  std::uint64_t violations = 0;
  for (std::uint64_t seed = 1; seed <= 1000 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    // A read-only region and an open one, between guards.
    std::vector<std::byte> memory(4 * part, untouched);
    World world(seed);
    Node& rogue = world.add_node();
    Node& target = world.add_node();
    const std::array buffers{Bytes(memory).subspan(part, part),
                             Bytes(memory).subspan(2 * part, part)};
    target.regions.expose(std::span(buffers).first(1), Access::read, {.id = 0});
    const auto open =
        target.regions.expose(std::span(buffers).last(1), Access::all, {.id = 1, .counted = true});
    ASSERT_TRUE(rogue.send(rogue.add(target), 1, Bytes(), {.level = Level::delivered}));
    ASSERT_EQ(world.next_completion(rogue).status, Status::ok);

    // It never hears the answers, which would tell it that it has asked for nothing.
    engine::Channel& channel = *rogue.channel_to(target.identity());
    grant_lease(rogue.engine, channel);
    for (int i = 0; i < 3; ++i) {
      constexpr auto first = static_cast<unsigned>(wire::Type::more);
      const auto type = world.network.below(4) != 0
                            ? wire::Type::ask
                            : static_cast<wire::Type>(first + world.network.below(12));
      const std::vector<std::byte> body = body_for(world.network, type, world.network.below(2));
      engine::queue_control(rogue.engine, channel, type).long_body = body;
    }
    rogue.settle();
    rogue.stopped = true;
    world.run_for(5ms);

    const auto same = [](std::byte byte) { return byte == untouched; };
    ASSERT_TRUE(std::ranges::all_of(Bytes(memory).first(2 * part), same));
    ASSERT_TRUE(std::ranges::all_of(Bytes(memory).last(part), same));
    const Status status = target.engine.peers.at(0).status;
    ASSERT_TRUE(status == Status::ok || status == Status::protocol_error) << to_string(status);
    violations += status == Status::protocol_error ? 1 : 0;
    const RegionCounts counts = target.regions.counts(*open);
    served += counts.writes + counts.reads + counts.atomics;

    Node& honest = world.add_node();
    ASSERT_TRUE(honest.send(honest.add(target), 1, Bytes(), {.level = Level::delivered}));
    ASSERT_EQ(world.next_completion(honest).status, Status::ok);
  }
  EXPECT_GT(served, 0U) << "none got as far as the memory";
  EXPECT_GT(violations, 0U);
}

class OddFrames : public testing::Test {
 protected:
  void connect() {
    rogue = &world.add_node();
    target = &world.add_node();
    ASSERT_TRUE(rogue->send(rogue->add(*target), 1, Bytes(), {.level = Level::delivered}));
    ASSERT_EQ(world.next_completion(*rogue).status, Status::ok);
  }

  // What a new target then makes of its peer.
  template <typename Body>
  Status status_after(wire::Type type, const Body& body) {
    connect();
    const ConstBytes bytes = std::as_bytes(std::span(&body, 1));
    engine::queue_control(rogue->engine, *rogue->channel_to(target->identity()), type)
        .long_body.assign(bytes.begin(), bytes.end());
    rogue->settle();
    rogue->stopped = true;
    world.run_for(5ms);
    return target->engine.peers.at(0).status;
  }

  World world{1};
  Node* rogue = nullptr;
  Node* target = nullptr;
};

// The application would take such a length for a negative one, or try to allocate it.
TEST_F(OddFrames, CannotGiveTheApplicationALengthPastTheLimit) {
  constexpr std::uint64_t longest = PTRDIFF_MAX;
  for (const auto& [length, status] :
       {std::pair(longest, Status::ok), std::pair(longest + 1, Status::protocol_error)}) {
    EXPECT_EQ(status_after(wire::Type::rts, wire::Rts{.length = length, .offer = {}}), status);
    EXPECT_EQ(status_after(wire::Type::notification, wire::Notification{.bytes = length}), status);
  }
}

TEST_F(OddFrames, GetTheirReceiptsInFramesThatFitTheLink) {
  world.network.fabric.kinds[0].max_frame = 512;
  connect();
  engine::Channel& channel = *target->channel_to(rogue->identity());
  for (int i = 0; i < 100; ++i)
    owe_chunk_ack(target->engine, engine::state_of(*channel.stream.primary), {});
  rogue->stopped = true;
  target->settle();
  EXPECT_EQ(world.network.misuse, "");
  EXPECT_FALSE(channel.stream.chunk_acks_due);
}

}  // namespace
}  // namespace polyrail::sim
