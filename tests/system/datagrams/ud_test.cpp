// The choice of a rail, the limits of devices and their failures, on the model.
#include "models/rdma/fixture.h"
#include "pair.h"
#include "support/inspect.h"

namespace polyrail::test {
namespace {

using rdma::controls;
using rdma::Fabric;

TEST(Ud, EfaComesBeforeVerbsAndVerbsBeforeUdpAndNoTwoKindsMeet) {
  const rdma::FreshModel model;
  controls().add_device({.fabric = Fabric::infiniband, .name = "a"});
  controls().add_device({.fabric = Fabric::roce, .name = "b"});
  controls().add_device({.fabric = Fabric::efa, .name = "c"});
  End efa({.rails = "tcp:lo,verbs,efa"});
  End infiniband({.rails = "tcp:lo,verbs"});
  End roce({.rails = "verbs:b"});
  End udp({.rails = "tcp:lo"});
  EXPECT_EQ(efa.endpoint.rail(), "efa:c");
  EXPECT_EQ(efa.endpoint.max_payload(), 8928U - 20);
  EXPECT_EQ(infiniband.endpoint.rail(), "verbs:a");
  EXPECT_EQ(udp.endpoint.rail(), "udp");
  expect_error(Status::peer_unreachable, "by UDP and ours by EFA",
               [&] { efa.endpoint.add_peer(udp.endpoint.address()); });
  expect_error(Status::peer_unreachable, "by InfiniBand and ours by RoCE",
               [&] { roce.endpoint.add_peer(infiniband.endpoint.address()); });
}

TEST(Ud, TheSmallerMtuLimitsBothEnds) {
  const rdma::FreshModel model;
  controls().add_device({.name = "near"});
  controls().add_device({.name = "far", .ports = {{.mtu = IBV_MTU_1024}}});
  End near({.rails = "verbs:near"});
  End far({.rails = "verbs:far"});
  introduce(near, far);
  EXPECT_EQ(near.endpoint.max_payload(), 4076U);
  EXPECT_EQ(near.endpoint.max_payload(near.peer), 1004U);
  EXPECT_EQ(near.endpoint.send(near.peer, Buffer(1005)), Status::invalid_argument);
  talk(near, far);
}

TEST(Ud, RoceNeedsOneFamilyOfAddresses) {
  const rdma::FreshModel model;
  controls().add_device({.fabric = Fabric::roce, .name = "near"});
  controls().add_device(
      {.fabric = Fabric::roce, .name = "far", .ports = {{.gids = {rdma::Gid::v2_ipv6}}}});
  End near({.rails = "verbs:near"});
  expect_error(Status::peer_unreachable, "one family",
               [&] { near.endpoint.add_peer(End({.rails = "verbs:far"}).endpoint.address()); });
}

TEST(Ud, WithoutNotificationsAWaitLooksByItself) {
  const rdma::FreshModel model;
  controls().add_device({.fabric = Fabric::efa, .efa = {.notifications = false}});
  End near({.rails = "efa"});
  End far({.rails = "efa"});
  introduce(near, far);
  const auto before = controls().calls("ibv_poll_cq");
  EXPECT_EQ(far.endpoint.receive({}, 100ms).status, Status::timed_out);
  EXPECT_LT(controls().calls("ibv_poll_cq") - before, 10'000U);
  ASSERT_EQ(far.endpoint.arm(), Status::ok);
  near.send(small, 1);
  EXPECT_TRUE(readable(far.endpoint.descriptor(), patience));
  far.receive(small, 1);
}

class UdDevice : public testing::TestWithParam<Fabric> {
 protected:
  static Config rail(const std::string& name) {
    return {.rails = (GetParam() == Fabric::efa ? "efa:" : "verbs:") + name};
  }
  UdDevice() { introduce(near, far); }

  // Those that are sent around a failure may be lost.
  static void get_through(End& from, End& to) {
    Buffer buffer(small);
    await("a datagram to get through", [&] {
      from.send(small, 9);
      return to.endpoint.receive(buffer, a_while).status == Status::ok;
    });
    while (!to.idle()) {
    }
  }

  rdma::FreshModel model;
  const rdma::Port near_port{controls().add_device({.fabric = GetParam(), .name = "near"})};
  const rdma::Port far_port{controls().add_device({.fabric = GetParam(), .name = "far"})};
  CapturedLog log;
  End near{rail("near")};
  End far{rail("far")};
};

INSTANTIATE_TEST_SUITE_P(On, UdDevice, testing::Values(Fabric::infiniband, Fabric::efa),
                         [](const auto& fabric) { return fabric.index == 0 ? "verbs" : "efa"; });

TEST_P(UdDevice, AFullSendQueueIsBusyAndKeepsARemovedPeersHandle) {
  controls().hold(near_port);
  const Buffer payload = pattern(small, 1);
  int queued = 0;
  while (queued <= 64 && near.endpoint.send(near.peer, payload) == Status::ok) ++queued;
  EXPECT_EQ(near.endpoint.send(near.peer, payload), Status::busy);
  EXPECT_EQ(near.endpoint.remove_peer(near.peer), Status::ok);
  EXPECT_EQ(controls().held(near_port.device).address_handles, 1U);
  controls().release(near_port);
  for (int i = 0; i < queued; ++i) far.receive(small, 1);
}

TEST_P(UdDevice, PeersOnOnePortShareAHandle) {
  End third(rail("far"));
  const Peer other = near.endpoint.add_peer(third.endpoint.address());
  EXPECT_EQ(controls().held(near_port.device).address_handles, 1U);
  EXPECT_EQ(near.endpoint.remove_peer(other), Status::ok);
  talk(near, far);
}

TEST_P(UdDevice, AFailedSendRestartsThePairUnderItsAddress) {
  for (int round = 0; round < 2; ++round) {
    controls().fail_requests(near_port, {.status = IBV_WC_LOC_QP_OP_ERR, .vendor_error = 2});
    get_through(near, far);
    talk(near, far);
  }
  EXPECT_EQ(log.lines_with("restarting"), 1U);
}

TEST_P(UdDevice, AFailedReceiveOrPairIsRestartedToo) {
  controls().fail_receive(far_port);
  get_through(near, far);
  controls().fail_queue_pairs(far_port);
  get_through(near, far);
  talk(near, far);
}

TEST_P(UdDevice, ALostDeviceWakesTheSleeperAndIsAnErrorForGood) {
  const std::jthread fate([&] {
    std::this_thread::sleep_for(a_while);
    controls().fail_device(far_port.device);
  });
  EXPECT_EQ(far.endpoint.receive({}, patience).status, Status::device_error);
  EXPECT_EQ(far.endpoint.send(far.peer, {}), Status::device_error);
  EXPECT_EQ(far.endpoint.arm(), Status::device_error);
  EXPECT_EQ(log.lines_with("is lost"), 1U);
}

TEST_P(UdDevice, EachRefusalInSetUpIsAnErrorThatNamesTheRailAndLeavesNothing) {
  const rdma::Held before = controls().held(near_port.device);
  for (const char* const call : {"ibv_create_comp_channel", "ibv_reg_mr", "ibv_create_cq",
                                 "ibv_create_qp", "ibv_modify_qp", "ibv_post_recv"}) {
    controls().fail_call(call, ENOMEM);
    expect_error(Status::out_of_resources, ":near", [&] { DatagramEndpoint{near.context}; });
    controls().stop_failing();
    EXPECT_EQ(controls().held(near_port.device), before) << call;
  }
  controls().fail_call("ibv_create_ah", ENOMEM, 0, 1);
  expect_error(Status::out_of_resources, "address handle",
               [&] { near.endpoint.add_peer(near.endpoint.address()); });
  talk(near, far);
}

TEST_P(UdDevice, LittleLockedMemoryShortensTheBacklog) {
  controls().limit_locked_memory(controls().held(near_port.device).locked_bytes +
                                 controls().held(far_port.device).locked_bytes + (700 * kib));
  End lean({.rails = rail("near").rails, .log = LogLevel::info});
  EXPECT_EQ(log.lines_with("a backlog of only"), 1U);
  introduce(lean, far);
  talk(lean, far);
}

}  // namespace
}  // namespace polyrail::test
