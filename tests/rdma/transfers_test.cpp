// Messages and one-sided operations on healthy fabrics, and the way that they take.
#include <poll.h>

#include <numeric>

#include "rdma/scene.h"
#include "support/inspect.h"
#include "support/pages.h"

namespace polyrail::test::rdma {
namespace {

FABRIC_SUITE(RdmaTransfers, every_fabric);
FABRIC_SUITE(RdmaPaths, each_rail);

TEST_P(RdmaTransfers, MessagesOfEverySizeArrive) {
  run([](Scene& scene) {
    std::size_t sent = 0;
    for (std::size_t edge = 1; edge < lent; edge *= 2) {
      for (const std::size_t size : {edge - 1, edge, edge + (edge / 3) + 1}) {
        scene.move(size);
        sent += size;
      }
    }
    for (std::size_t size = 8 * kib; size < 9 * kib; size += 7) {
      scene.move(size);
      sent += size;
    }
    ASSERT_EQ(scene.near().endpoint.statistics().peers.at(0).links.size(), 1U);
    EXPECT_EQ(scene.near().traffic(scene.rail()).bytes_sent, sent);
    EXPECT_EQ(scene.near().traffic("tcp:lo").name, "") << "it only sets links up";
  });
}

TEST_P(RdmaTransfers, EveryKindOfOperationIsStripedOverTwoDevices) {
  plan.devices = 2;
  run([](Scene& scene) {
    scene.under_traffic([&](Mix& mix) {
      mix.run_until("reads by every device", [] {
        return std::ranges::all_of(std::array{0, 1, 2, 3}, [](int device) {
          return controls().counters(device).read_bytes > 256 * kib;
        });
      });
    });
  });
}

TEST_P(RdmaPaths, ALargeMessageIsReadStraightFromItsBuffer) {
  run([](Scene& scene) {
    Side& near = scene.near();
    const Path path = near.endpoint.path(near.peer, Buffer(lent));
    EXPECT_EQ(path.rail, scene.rail());
    EXPECT_EQ(path.method, "rdma");
    EXPECT_TRUE(path.direct);
    EXPECT_EQ(near.endpoint.path(near.peer, Buffer(8)).method, "inline");
    scene.move(lent);
    EXPECT_EQ(scene.far_counters().read_bytes, lent);
    EXPECT_LT(scene.near_counters().sent_bytes, 8 * kib);
    EXPECT_EQ(scene.far().traffic(scene.rail()).bytes_direct, lent);
  });
}

TEST_P(RdmaPaths, WritesReadsAndPagesAreDirect) {
  run([](Scene& scene) {
    Side& near = scene.near();
    constexpr std::size_t size = 512 * kib;
    Buffer exposed(size);
    const Region region = scene.far().context.expose(exposed, Access::read_write);
    const Remote remote = near.endpoint.import(near.peer, region.key());
    EXPECT_EQ(near.endpoint.path(remote, Operation::write, size).method, "rdma");
    Buffer own = pattern(size, 1);
    ASSERT_EQ(near.outcome(near.endpoint.write(own, remote, 0)), Status::ok);
    EXPECT_EQ(scene.far_counters().read_bytes, size);

    std::vector<std::uint32_t> pages(size / (8 * kib));
    std::iota(pages.rbegin(), pages.rend(), 0);
    fill(own, 2);
    ASSERT_EQ(
        near.outcome(near.endpoint.read_pages(own, pages, remote, pages, {.page_bytes = 8 * kib})),
        Status::ok);
    EXPECT_TRUE(holds(own, 1));
    EXPECT_EQ(scene.near_counters().read_bytes, size);
  });
}

TEST_P(RdmaPaths, ReadsAreSplitAtTheDevicesLimit) {
  constexpr std::uint32_t limit = 20'000;
  plan.device.max_message = plan.device.efa.max_rdma = limit;
  run([&](Scene& scene) {
    scene.move(lent);
    EXPECT_EQ(scene.far_counters().largest_transfer, limit);
    EXPECT_EQ(scene.far_counters().read_bytes, lent);
  });
}

TEST_P(RdmaPaths, PayloadIsCopiedIfEitherSideTurnsRdmaOff) {
  Plan off = plan;
  off.config.rdma = false;
  for (const bool at_sender : {true, false}) {
    on_model([&] {
      Scene scene(at_sender ? off : plan, at_sender ? plan : off);
      scene.connect().move(lent);
      EXPECT_EQ(scene.far_counters().read_bytes, 0U);
      const Path path = scene.near().endpoint.path(scene.near().peer, Buffer(lent));
      EXPECT_EQ(path.method, "chunks");
      EXPECT_FALSE(path.fallback);
    });
  }
}

TEST_P(RdmaPaths, ABufferIsRegisteredOnceAndAgainAfterItIsMappedAnew) {
  run([](Scene& scene) {
    const Pages source(64);
    const Pages target(64);
    const auto registrations_after_a_message = [&](std::uint64_t seed) {
      fill(source.all(), seed);
      EXPECT_EQ(scene.pass(source.all(), target.all()), both_ok);
      EXPECT_TRUE(holds(target.all(), seed));
      return scene.near_counters().registrations + scene.far_counters().registrations;
    };
    const std::uint64_t first = registrations_after_a_message(1);
    if (scene.near().context.caches().back().enabled) {
      EXPECT_EQ(registrations_after_a_message(2), first);
    }
    map_at(source.all());
    map_at(target.all());
    EXPECT_GE(registrations_after_a_message(3), first + 2);
  });
}

TEST_P(RdmaPaths, ABatchRingsOneDoorbell) {
  run([](Scene& scene) {
    Side& near = scene.near();
    constexpr std::size_t batch = 12;
    // Acknowledgements and probes ring too, and a held send waits for only a millisecond.
    await("an undisturbed batch", [&] {
      const Counters before = scene.near_counters();
      for (std::size_t i = 1; i <= batch; ++i) {
        EXPECT_EQ(near.endpoint.inject(near.peer, 99, pattern(8, 99), {.more = i < batch}),
                  Status::ok);
      }
      const Counters after = scene.near_counters();
      scene.far().receive_all(99, 8, batch);
      return after.doorbells == before.doorbells + 1 && after.sends == before.sends + batch;
    });
  });
}

TEST_P(RdmaPaths, SleepersAreWokenByTheDevice) {
  plan.config.spin = 0s;
  run([](Scene& scene) {
    Side& far = scene.far();
    pollfd wanted{.fd = far.endpoint.descriptor(), .events = POLLIN, .revents = 0};
    for (const std::size_t size : {small, lent}) {
      const std::uint64_t notified = scene.far_counters().notifications;
      Buffer target(size);
      ASSERT_TRUE(far.endpoint.receive(far.peer, 99, target));
      const std::jthread sender([&] {
        std::this_thread::sleep_for(a_while);
        scene.near().send(99, size);
      });
      for (Completion done; far.endpoint.poll({&done, 1}).empty();) {
        if (far.endpoint.arm() != Status::ok) continue;
        ASSERT_EQ(::poll(&wanted, 1, 20'000), 1);
      }
      EXPECT_TRUE(holds(target, 99));
      EXPECT_GT(scene.far_counters().notifications, notified);
    }
    const std::uint64_t polls = controls().calls("ibv_poll_cq");
    EXPECT_TRUE(far.idle());
    EXPECT_LT(controls().calls("ibv_poll_cq") - polls, 2000U) << "an idle endpoint spins";
  });
}

TEST(EfaTransfers, TheOldestDeviceTalksToTheNewest) {
  const EfaSpec oldest{.read = false,
                       .write = false,
                       .rnr_retry = false,
                       .source_gid = false,
                       .notifications = false,
                       .max_message = 4096,
                       .send_depth = 64,
                       .receive_depth = 64};
  const EfaSpec newest{.unsolicited_writes = true, .wide_inline = 80, .disorder = 40};
  on_model([&] {
    Scene scene({.device = {.fabric = Fabric::efa, .efa = oldest}},
                {.device = {.fabric = Fabric::efa, .efa = newest}});
    scene.connect().under_traffic([](Mix&) {});
    EXPECT_EQ(scene.near_counters().read_bytes + scene.far_counters().read_bytes, 0U);
    EXPECT_NE(scene.far_counters().overtaken, 0U);
  });
}

TEST(VerbsTransfers, UnlikeDevicesAgreeOnTheLesserOfTheirLimits) {
  const DeviceSpec modest{.ports = {{.mtu = IBV_MTU_1024, .needs_global_route = true}},
                          .max_inline = 0,
                          .max_depth = 256,
                          .max_reads = 1,
                          .device_memory = 0};
  on_model([&] {
    Scene scene({.device = modest}, {.device = {.ports = {{.needs_global_route = true}}}});
    scene.connect().under_traffic([](Mix&) {});
    EXPECT_EQ(scene.near_counters().inline_sends, 0U);
    EXPECT_NE(scene.far_counters().inline_sends, 0U);
    EXPECT_EQ(scene.near().traffic(scene.rail()).lost_links, 0U);
  });
}

}  // namespace
}  // namespace polyrail::test::rdma
