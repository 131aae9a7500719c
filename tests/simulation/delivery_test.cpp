// Messages both ways over two links that reorder, while links fail. The seed replays a failure.
#include <gtest/gtest.h>

#include "simulation/workload.h"

namespace polyrail::sim {
namespace {

using namespace std::chrono_literals;
using Cable = Network::Cable;

constexpr std::uint64_t seeds = 200;
constexpr std::size_t messages = 150;

struct Scene {
  explicit Scene(std::uint64_t seed) : world(seed) {}

  // Runs both streams to their end. `meddle` comes before every step.
  void run(const std::function<void()>& meddle) {
    const auto step = [&] {
      meddle();
      for (Stream* const stream : {&there, &back}) stream->post_some();
      for (Node* const node : {&a, &b}) take_completions(*node);
      return testing::Test::HasFailure() || (there.done() && back.done());
    };
    ASSERT_TRUE(world.run_until(step, 30s)) << "it hangs";
    // Whatever was stuck on a cable now gets its chance to land late.
    for (const std::size_t cable : {0, 1}) world.network.set(cable, Cable::whole);
    world.run_for(30ms);
    for (const Stream* const stream : {&there, &back}) stream->check_quiet();
    for (Node* const node : {&a, &b}) {
      EXPECT_TRUE(node->completions.empty());
      node->engine.ops.for_each_live([](const engine::Op&) { ADD_FAILURE() << "an op leaked"; });
    }
  }

  World world;
  Node& a = world.add_node();
  Node& b = world.add_node();
  Stream there{world.network, a, b, messages};
  Stream back{world.network, b, a, messages};
};

void for_each_seed(const std::function<void(Scene&)>& test) {
  for (std::uint64_t seed = 1; seed <= seeds && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Scene scene(seed);
    test(scene);
  }
}

// Cuts one cable for good, at a random point of the streams.
void run_with_one_cut(Scene& scene, Cable kind) {
  Network& network = scene.world.network;
  const std::size_t cable = network.below(2);
  const std::size_t when = network.below(messages);
  scene.run([&] {
    if (scene.there.received() >= when) network.set(cable, kind);
  });
}

TEST(Delivery, KeepsOrderAndBytesOverTwoLinksThatReorder) {
  for_each_seed([](Scene& scene) {
    scene.run([] {});
    EXPECT_GT(scene.world.network.overtakes, 0U);
    for (const rail::Traffic& traffic : scene.a.rail.traffic) EXPECT_GT(traffic.sent, 0U);
  });
}

TEST(Delivery, BothSidesDiallingAtOnceLeavesOneLinkForEachLane) {
  for_each_seed([](Scene& scene) {
    scene.run([] {});
    for (const Node* const node : {&scene.a, &scene.b}) {
      for (const rail::Traffic& traffic : node->rail.traffic) EXPECT_EQ(traffic.links, 1U);
    }
  });
}

TEST(Delivery, AcknowledgementsEmptyTheRetention) {
  for_each_seed([](Scene& scene) {
    scene.run([] {});
    for (const Node* const node : {&scene.a, &scene.b}) {
      EXPECT_TRUE(node->engine.peers.at(0).channel->retention.empty());
    }
  });
}

TEST(Delivery, SurvivesOneOfTwoLinksBeingSevered) {
  std::uint64_t swallowed = 0;
  for_each_seed([&](Scene& scene) {
    run_with_one_cut(scene, Cable::severed);
    swallowed += scene.world.network.swallowed;
  });
  EXPECT_GT(swallowed, seeds);
}

TEST(Delivery, SurvivesOneOfTwoLinksFallingSilent) {
  for_each_seed([](Scene& scene) { run_with_one_cut(scene, Cable::silent); });
}

TEST(Delivery, SurvivesLinksThatFailAndReturnAtRandom) {
  for_each_seed([](Scene& scene) {
    Network& network = scene.world.network;
    scene.run([&] {
      if (network.below(40) != 0) return;
      const auto roll = network.below(8);
      network.set(network.below(2), roll < 3 ? static_cast<Cable>(roll) : Cable::whole);
    });
  });
}

}  // namespace
}  // namespace polyrail::sim
