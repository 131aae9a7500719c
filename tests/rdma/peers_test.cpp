// One endpoint's queues and address table, shared by many peers and by their successors.
#include <sys/resource.h>

#include <list>

#include "rdma/scene.h"

namespace polyrail::test::rdma {
namespace {

FABRIC_SUITE(RdmaPeers, each_rail);

// Each sends `count` messages with its own tag, all at once.
void gather_from(
    std::list<Endpoint>& senders, Endpoint& hub, std::size_t size, std::size_t count,
    const std::function<void()>& once_posted = [] {}) {
  std::list<Buffer> buffers;
  std::uint64_t tag = 0;
  for (Endpoint& sender : senders) {
    const Buffer& source = buffers.emplace_back(pattern(size, ++tag));
    const Peer to = sender.add_peer(hub.address());
    for (std::size_t i = 0; i < count; ++i)
      ASSERT_TRUE(sender.send(to, tag, source, {.silent = true}));
  }
  once_posted();
  tag = 0;
  for (Endpoint& sender : senders) {
    const Peer from = hub.add_peer(sender.address());
    ++tag;
    for (std::size_t i = 0; i < count; ++i) {
      Buffer target(size);
      ASSERT_EQ(hub.wait(hub.receive(from, tag, target), patience).status, Status::ok);
      ASSERT_TRUE(holds(target, tag));
    }
  }
  for (Endpoint& sender : senders) EXPECT_EQ(sender.close(patience).status, Status::ok);
}

TEST_P(RdmaPeers, ManyOverrunTheSharedReceivesAndNoneIsTakenForDead) {
  Plan narrow = plan;
  narrow.device.max_depth = 256;
  narrow.device.efa.receive_depth = 16;
  on_model([&] {
    Endpoint hub(open_host(narrow));
    const Context crowd = open_host(plan);
    std::list<Endpoint> senders;
    for (int i = 0; i < 12; ++i) {
      Endpoint& sender = senders.emplace_back(crowd);
      ASSERT_EQ(sender.path(sender.add_peer(hub.address()), {}).status, Status::ok);
    }
    controls().hold({.device = 1});
    gather_from(senders, hub, kib, 60, [] { controls().release({.device = 1}); });
    EXPECT_NE(controls().counters(1).not_ready, 0U);
    for (const Event& event : hub.events()) {
      EXPECT_THAT(event.status, testing::AnyOf(Status::ok, Status::peer_closed)) << event.detail;
    }
  });
}

TEST_P(RdmaPeers, HundredsOnThisHostGoBySharedMemoryAndOpenNoLink) {
  plan.device.efa.receive_depth = 8;
  plan.device.efa.send_depth = 8;
  on_model([&] {
    rlimit files{};
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    const int device = controls().add_device(plan.device);
    const Context context({.rails = is_efa() ? "shm,efa" : "shm,verbs"});
    Endpoint hub(context);
    std::list<Endpoint> senders;
    for (int i = 0; i < (sanitized ? 32 : 256); ++i) senders.emplace_back(context);
    const std::uint64_t pairs = controls().counters(device).queue_pairs;
    gather_from(senders, hub, small, 1);
    EXPECT_EQ(controls().counters(device).queue_pairs, pairs);
    EXPECT_EQ(controls().counters(device).requests, 0U);
  });
}

TEST(EfaPeers, ThoseOnOneDeviceShareOneAddressHandle) {
  on_model([] {
    const Plan plan{.device = {.fabric = Fabric::efa}};
    Endpoint hub(open_host(plan));
    const Context crowd = open_host(plan);
    std::list<Endpoint> senders;
    for (int i = 0; i < 4; ++i) {
      Endpoint& sender = senders.emplace_back(crowd);
      ASSERT_EQ(sender.path(sender.add_peer(hub.address()), {}).rail, "efa:efa_0");
    }
    EXPECT_EQ(controls().held(0).address_handles, 1U);
    EXPECT_EQ(controls().held(1).address_handles, 1U);
    gather_from(senders, hub, 100 * kib, 2);
    await("the handle to go", [] { return controls().held(0).address_handles == 0; });
  });
}

// They get their forerunners' queue pair numbers, and hosts take turns at one handle number.
TEST_P(RdmaPeers, SuccessorsAreToldFromThoseWhoseNumbersTheyHave) {
  on_model([&] {
    Endpoint hub(open_host(plan));
    const std::array hosts{open_host(plan), open_host(plan)};
    for (std::size_t round = 0; round < 6; ++round) {
      std::list<Endpoint> senders;
      senders.emplace_back(hosts.at(round / 2 % 2));
      gather_from(senders, hub, (50 * kib) + round, 3);
    }
  });
}

TEST_P(RdmaPeers, APacketOfADeadPeerThatLandsLateReachesNoSuccessor) {
  on_model([&] {
    Endpoint hub(open_host(plan));
    const Context host = open_host(plan);
    const Port port{.device = 1};
    {
      Endpoint first(host);
      const Peer to = first.add_peer(hub.address());
      ASSERT_EQ(first.path(to, {}).status, Status::ok);
      controls().hold(port);
      ASSERT_EQ(first.inject(to, 1, pattern(small, 7)), Status::ok);
      first.close(0s);
    }
    std::list<Endpoint> senders;
    Endpoint& second = senders.emplace_back(host);
    (void)second.path(second.add_peer(hub.address()), {}, {.timeout = 10ms});
    controls().release(port);
    gather_from(senders, hub, small, 3);
  });
}

}  // namespace
}  // namespace polyrail::test::rdma
