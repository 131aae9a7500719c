// One-sided operations over two links that reorder, while links fail and operations are cut short.
// The seed replays a failure.
#include <gtest/gtest.h>

#include "engine/importing.h"
#include "engine/posting.h"
#include "simulation/one_sided_workload.h"

namespace polyrail::sim {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t errands_in_all = 80;

struct Outing {
  explicit Outing(std::uint64_t seed) : world(seed) {}

  void flap_cables() {
    if (world.network.below(40) != 0) return;
    const auto roll = world.network.below(8);
    world.network.set(world.network.below(2),
                      roll < 3 ? static_cast<Network::Cable>(roll) : Network::Cable::whole);
  }

  // `meddle` comes before every step.
  void run(const std::function<void()>& meddle) {
    const auto step = [&] {
      errands.take_completions();
      meddle();
      errands.post_some();
      return testing::Test::HasFailure() || errands.done();
    };
    ASSERT_TRUE(world.run_until(step, 30s)) << "it hangs";
    // Whatever was stuck on a cable now gets its chance to land late.
    for (const std::size_t cable : {0, 1}) world.network.set(cable, Network::Cable::whole);
    const engine::OneSided& state = initiator.engine.peers.at(0).channel->one_sided;
    ASSERT_TRUE(world.run_until([&] { return state.open_asks == 0; })) << "an ask has no answer";
    world.run_for(30ms);
    errands.check_afterwards();
    EXPECT_EQ(state.open_weight, 0U);
    EXPECT_EQ(state.notes_out, target.engine.peers.at(0).channel->one_sided.notes_in);
    for (Node* const node : {&initiator, &target}) {
      node->engine.ops.for_each_live([](const engine::Op&) { ADD_FAILURE() << "an op leaked"; });
    }
  }

  World world;
  Node& initiator = world.add_node();
  Node& target = world.add_node();
  Errands errands{world.network, initiator, target, errands_in_all};
};

void for_each_outing(const std::function<void(Outing&)>& test) {
  for (std::uint64_t seed = 1; seed <= 100 && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Outing outing(seed);
    test(outing);
  }
}

TEST(OneSided, HappensExactlyOnceWhileLinksFailAndReturn) {
  std::uint64_t swallowed = 0;
  for_each_outing([&](Outing& outing) {
    outing.run([&] { outing.flap_cables(); });
    EXPECT_EQ(outing.errands.ended_as(Status::ok), errands_in_all);
    swallowed += outing.world.network.swallowed;
  });
  EXPECT_GT(swallowed, 100U);
}

TEST(OneSided, NothingLandsAfterACancellation) {
  std::size_t cancelled = 0;
  std::size_t unfenced = 0;
  for_each_outing([&](Outing& outing) {
    Network& network = outing.world.network;
    const Time stop_at = network.now() + std::chrono::microseconds(network.below(3000));
    outing.run([&] {
      outing.flap_cables();
      outing.target.stopped = network.now() > stop_at && network.now() < stop_at + 150ms;
      if (network.below(4) == 0) outing.errands.cancel_one();
    });
    const Errands& errands = outing.errands;
    cancelled += errands.ended_as(Status::cancelled);
    unfenced += errands.ended_as(Status::unfenced);
    EXPECT_EQ(errands.ended_as(Status::ok) + errands.ended_as(Status::cancelled) +
                  errands.ended_as(Status::unfenced),
              errands_in_all);
  });
  EXPECT_GT(cancelled, 100U);
  EXPECT_GT(unfenced, 0U);
}

TEST(OneSided, NothingLandsAfterARevocation) {
  std::size_t revoked = 0;
  for_each_outing([&](Outing& outing) {
    const std::size_t when = outing.world.network.below(errands_in_all);
    outing.run([&] {
      outing.flap_cables();
      if (outing.errands.ended() >= when) outing.errands.revoke();
    });
    const Errands& errands = outing.errands;
    revoked += errands.ended_as(Status::revoked);
    EXPECT_EQ(errands.ended_as(Status::ok) + errands.ended_as(Status::revoked) +
                  errands.ended_as(Status::unknown_region),
              errands_in_all);
  });
  EXPECT_GT(revoked, 100U);
}

TEST(OneSided, APeerWithoutTheFeatureIsSentNoneOfItsFrames) {
  World world(1);
  Node& ours = world.add_node();
  Node& older = world.add_node({.features = 0});
  const Peer peer = ours.add(older);
  ASSERT_TRUE(engine::post_job(ours.engine, engine::import_id(ours.engine, peer, 7),
                               std::make_unique<engine::Job>(), {}));
  ASSERT_TRUE(engine::post_note(ours.engine, peer, 1, {}));
  EXPECT_EQ(world.next_completion(ours).status, Status::unsupported);
  EXPECT_EQ(world.next_completion(ours).status, Status::unsupported);

  ASSERT_TRUE(older.receive(any_peer, 1, {}));
  ASSERT_TRUE(ours.send(peer, 1, Bytes()));
  EXPECT_EQ(world.next_completion(older).status, Status::ok);
}

}  // namespace
}  // namespace polyrail::sim
