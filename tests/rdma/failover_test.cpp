// Ports, paths and devices that fail under traffic, and peers that are out of reach or gone.
#include <random>

#include "rdma/scene.h"
#include "support/inspect.h"

namespace polyrail::test::rdma {
namespace {

using testing::HasSubstr;

FABRIC_SUITE(RdmaFailover, each_rail);

void await_trouble(Scene& scene, Mix& mix, int number) {
  mix.run_until("the fault to be noticed", [&] {
    const RailTraffic traffic = scene.near().traffic(scene.rail(number));
    return traffic.lost_links + traffic.suspect_links != 0;
  });
}

void await_rejoin(Scene& scene, Mix& mix, int number) {
  mix.run_until("the link to return", [&] { return scene.is_healthy(number); });
  const RailTraffic before = scene.near().traffic(scene.rail(number));
  mix.run_until("traffic both ways on the link that returned", [&] {
    const RailTraffic now = scene.near().traffic(scene.rail(number));
    return now.bytes_sent > before.bytes_sent && now.bytes_received > before.bytes_received;
  });
}

Fault random_fault(std::mt19937& random) {
  constexpr std::array statuses{
      IBV_WC_LOC_PROT_ERR,  IBV_WC_LOC_QP_OP_ERR, IBV_WC_REM_ACCESS_ERR,   IBV_WC_REM_OP_ERR,
      IBV_WC_RETRY_EXC_ERR, IBV_WC_FATAL_ERR,     IBV_WC_RNR_RETRY_EXC_ERR};
  // Not 1, 8 or 9, which tell of a queue pair that is gone: the model would be lying.
  constexpr std::array<std::uint32_t, 12> errors{2, 3, 4, 5, 6, 7, 11, 12, 13, 14, 15, 18};
  return {.status = statuses.at(random() % statuses.size()),
          .vendor_error = errors.at(random() % errors.size()),
          .delivered = random() % 2 == 0,
          .after = random() % 20};
}

void disturb(Mix& mix, Port port, bool may_fail_pairs, std::mt19937& random) {
  Controls& model = controls();
  const auto kind = random() % (may_fail_pairs ? 8 : 3);
  if (kind == 0) model.cut(port);
  if (kind == 1) model.take_down(port);
  if (kind == 2 || kind == 3) model.hold(port);
  if (kind == 3 || kind == 4) model.fail_queue_pairs(port);
  if (kind == 5) model.fail_receive(port);
  if (kind >= 6) model.fail_requests(port, random_fault(random));
  mix.run_for(std::chrono::milliseconds(random() % (kind < 3 ? 120 : 20)));
  model.mend(port);
  model.bring_up(port);
  model.release(port);
}

// RDMA_SEED gives another sequence of faults.
TEST_P(RdmaFailover, RandomFaultsLoseNothingAndEveryLinkReturns) {
  const char* const chosen = std::getenv("RDMA_SEED");
  const std::uint64_t seed = chosen != nullptr ? std::stoull(chosen) : 1;
  plan.devices = 2;
  const auto script = [&] {
    Scene scene(plan);
    scene.connect().under_traffic([&](Mix& mix) {
      std::mt19937 random(seed);
      for (int round = 0; round < 12; ++round) {
        // An EFA port whose queue pair has failed has another address, and can only dial.
        const int device = static_cast<int>(random() % 4);
        disturb(mix, {.device = device}, !is_efa() || device < 2, random);
        if (round % 3 == 0) mix.advance();
      }
      controls().stop_failing();
      for (const int number : {0, 1}) await_rejoin(scene, mix, number);
    });
  };
  on_model(script, seed);
}

TEST_P(RdmaFailover, ASilentPathGivesWayToTheOtherPortAndRejoins) {
  plan.devices = 2;
  run([](Scene& scene) {
    scene.under_traffic([&](Mix& mix) {
      controls().cut(scene.far_port(0));
      mix.run_until("the link to be closed",
                    [&] { return scene.near().traffic(scene.rail(0)).links == 0; });
      mix.advance();
      EXPECT_EQ(scene.near().traffic(scene.rail(1)).lost_links, 0U);
      controls().mend(scene.far_port(0));
      await_rejoin(scene, mix, 0);
    });
  });
}

TEST_P(RdmaFailover, ADeviceThatDiesLeavesItsWorkToTheOther) {
  plan.devices = 2;
  run([](Scene& scene) {
    scene.under_traffic([&](Mix& mix) {
      controls().fail_device(scene.near_port(0).device);
      await_trouble(scene, mix, 0);
    });
    EXPECT_FALSE(scene.is_healthy(0));
  });
}

TEST_P(RdmaFailover, TcpTakesOverWithOneWarningForEachSideAndHandsBack) {
  plan.with_tcp = true;
  run([](Scene& scene) {
    const CapturedLog log;
    scene.under_traffic([&](Mix& mix) {
      const std::uint64_t before = scene.near().traffic("tcp:lo").bytes_sent;
      controls().take_down(scene.near_port());
      mix.run_until("a warning", [&] { return log.lines_with("is reached by tcp:lo") != 0; });
      mix.advance();
      EXPECT_GT(scene.near().traffic("tcp:lo").bytes_sent, before);
      controls().bring_up(scene.near_port());
      await_rejoin(scene, mix, 0);
    });
    EXPECT_LE(log.lines_with("is reached by"), 2U);
    await("RDMA to be preferred again",
          [&] { return scene.near().endpoint.path(scene.near().peer, {}).rail == scene.rail(); });
  });
}

TEST_P(RdmaFailover, StrictModeFailsInsteadOfUsingTcp) {
  plan.with_tcp = true;
  near_config.emplace().strict = true;
  run([](Scene& scene) {
    Side& near = scene.near();
    controls().cut(scene.far_port());
    const Buffer source(lent);
    EXPECT_EQ(near.outcome(near.endpoint.send(near.peer, 99, source)), Status::slow_path);
    EXPECT_THAT(near.endpoint.peer_info(near.peer).detail, HasSubstr("strict"));
  });
}

TEST_P(RdmaFailover, TheOnlyLinkIsWaitedForAndLosesNothing) {
  run([](Scene& scene) {
    scene.under_traffic([&](Mix& mix) {
      controls().hold(scene.near_port());
      controls().cut(scene.near_port());
      await_trouble(scene, mix, 0);
      mix.run_for(150ms);
      controls().mend(scene.near_port());
      controls().release(scene.near_port());
    });
  });
}

TEST_P(RdmaFailover, APeerThatNeverAnswersTimesOutWithAdvice) {
  near_config.emplace().peer_timeout = 300ms;
  on_model([&] {
    Scene scene(near_plan(), plan);
    Side& near = scene.near();
    controls().cut(scene.far_port());
    const Buffer source(lent);
    EXPECT_EQ(near.outcome(near.endpoint.send(near.peer, 99, source)), Status::peer_unreachable);
    EXPECT_THAT(near.endpoint.peer_info(near.peer).detail,
                HasSubstr(is_efa() ? "security group" : "on one fabric"));
  });
}

TEST_P(RdmaFailover, APeerThatFallsSilentTimesOutThoughTcpStillReachesIt) {
  near_config.emplace().peer_timeout = 300ms;
  run([](Scene& scene) {
    Side& near = scene.near();
    controls().cut(scene.far_port());
    const Buffer source(lent);
    EXPECT_EQ(near.outcome(near.endpoint.send(near.peer, 99, source)), Status::peer_unreachable);
  });
}

TEST_P(RdmaFailover, ALinkThatFailsOnEveryReadEndsTheTransferInsteadOfLooping) {
  plan.config.peer_timeout = 300ms;
  run([](Scene& scene) {
    controls().fail_requests(scene.far_port(), {.status = IBV_WC_REM_ACCESS_ERR,
                                                .vendor_error = 7,
                                                .times = UINT64_MAX,
                                                .only_reads = true});
    Buffer target(lent);
    const auto [sent, received] = scene.pass(pattern(lent, 1), target);
    EXPECT_NE(sent, Status::ok);
    EXPECT_NE(received, Status::ok);
  });
}

TEST_P(RdmaFailover, AnIdleLinkThatAReceiveDependsOnIsProbed) {
  plan.config.peer_timeout = 300ms;
  run([](Scene& scene) {
    Side& near = scene.near();
    Buffer target(small);
    const Request receive = near.endpoint.receive(near.peer, 99, target);
    ASSERT_TRUE(near.pending(receive, 400ms));
    controls().cut(scene.near_port());
    EXPECT_THAT(near.outcome(receive),
                testing::AnyOf(Status::peer_unreachable, Status::peer_reset));
  });
}

TEST_P(RdmaFailover, APeerThatClosesIsReportedAsSuch) {
  run([](Scene& scene) {
    scene.far().send(99, small);
    EXPECT_EQ(scene.far().endpoint.close(patience).status, Status::ok);
    scene.near().receive(99, small);
    EXPECT_EQ(scene.near().failure(), Status::peer_closed);
  });
}

FABRIC_SUITE(VerbsFailover, (std::array{Fabric::infiniband, Fabric::roce}));

TEST_P(VerbsFailover, APortThatGetsAnotherAddressRejoins) {
  run([](Scene& scene) {
    scene.under_traffic([&](Mix& mix) {
      controls().renumber(scene.far_port());
      await_trouble(scene, mix, 0);
      await_rejoin(scene, mix, 0);
    });
  });
}

}  // namespace
}  // namespace polyrail::test::rdma
