// The model of mlx5 is as strict as it claims to be. A lenient one would let the rail's tests pass.
#include <dlfcn.h>

#include "models/rdma/node.h"
#include "support/patience.h"

namespace polyrail::test::rdma {
namespace {

struct VerbsModel : testing::Test {
  FreshModel model;
  Node a;
  Node b;
};

TEST(RdmaModel, IsFoundByItsSonamesAndListsNoDeviceAtFirst) {
  const FreshModel model;
  EXPECT_EQ(dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_alloc_pd"), &ibv_alloc_pd);
  EXPECT_EQ(dlsym(dlopen("libefa.so.1", RTLD_NOW), "efadv_query_ah"), &efadv_query_ah);
  int count = -1;
  ibv_free_device_list(ibv_get_device_list(&count));
  EXPECT_EQ(count, 0);
}

TEST_F(VerbsModel, ReadsABufferLateUnlessItIsInline) {
  connect(a, b);
  b.receive(0, 32);
  b.receive(32, 32);
  controls().hold(a.port);
  fill(a.at(0, 32), 1);
  ASSERT_EQ(a.post(a.part(0, 32), IBV_WR_SEND, IBV_SEND_INLINE), 0);
  ASSERT_EQ(a.post(a.part(0, 32), IBV_WR_SEND_WITH_IMM), 0);
  EXPECT_TRUE(b.is_quiet());
  fill(a.at(0, 32), 2);
  controls().release(a.port);
  EXPECT_EQ(b.next().byte_len, 32);
  EXPECT_EQ(b.next().imm_data, 0x1234);
  EXPECT_TRUE(holds(b.at(0, 32), 1));
  EXPECT_TRUE(holds(b.at(32, 32), 2));
  EXPECT_EQ(controls().counters(a.port.device).inline_sends, 1);
}

TEST_F(VerbsModel, WritesAndReads) {
  connect(a, b);
  fill(a.at(0, 10'000), 1);
  b.receive(20'000, 0);
  a.post(a.part(0, 10'000), IBV_WR_RDMA_WRITE_WITH_IMM, 0);
  a.post(a.part(10'000, 10'000), IBV_WR_RDMA_READ);
  EXPECT_EQ(a.next().opcode, IBV_WC_RDMA_READ);
  EXPECT_EQ(b.next().opcode, IBV_WC_RECV_RDMA_WITH_IMM);
  EXPECT_TRUE(holds(a.at(10'000, 10'000), 1));
}

TEST_F(VerbsModel, LetsAWriteOvertakeAReadUnlessItIsFenced) {
  connect(a, b);
  fill(a.at(100, 8), 1);
  for (const unsigned fence : {0U, unsigned{IBV_SEND_FENCE}}) {
    fill(b.at(0, 8), 2);
    int overtaken = 0;
    for (int round = 0; round < 30; ++round) {
      controls().hold(a.port);
      a.post(a.part(0, 8), IBV_WR_RDMA_READ, 0);
      a.post(a.part(100, 8), IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED | fence);
      controls().release(a.port);
      a.next();
      overtaken += holds(a.at(0, 8), 1) ? 1 : 0;
      fill(b.at(0, 8), 2);
    }
    EXPECT_EQ(overtaken == 0, fence != 0);
  }
}

TEST_F(VerbsModel, WantsExactMasksAndChangesNothingOtherwise) {
  ibv_qp_attr next{};
  next.qp_state = IBV_QPS_RTR;
  EXPECT_EQ(ibv_modify_qp(a.qp, &next, IBV_QP_STATE), EINVAL);
  next.qp_state = IBV_QPS_INIT;
  EXPECT_EQ(ibv_modify_qp(a.qp, &next, IBV_QP_STATE | IBV_QP_QKEY), EINVAL);
  EXPECT_EQ(a.post(a.part(0, 8)), EINVAL);
  expect_violation("before the state RTS");
  connect(a, b);
}

TEST_F(VerbsModel, GivesSlotsBackOnlyThroughPolledCompletions) {
  connect(a, b);
  for (std::uint32_t i = 1; i < Node::depth; ++i) a.post(a.part(0, 8), IBV_WR_RDMA_WRITE, 0);
  a.post(a.part(0, 8), IBV_WR_RDMA_WRITE);
  await("the writes", [&] { return controls().held(a.port.device).unfinished_requests == 0; });
  EXPECT_EQ(a.post(a.part(0, 8)), ENOMEM);
  a.next();
  for (std::uint32_t i = 0; i < Node::depth; ++i) {
    ASSERT_EQ(a.post(a.part(0, 8), IBV_WR_RDMA_WRITE, 0), 0);
  }
  EXPECT_EQ(a.post(a.part(0, 8)), ENOMEM);
  expect_violation("stuck for good");
}

TEST_F(VerbsModel, WaitsForAReceiveAsOftenAsItIsTold) {
  a.aim_at(b, 7);
  b.aim_at(a, 2);
  a.post(a.part(0, 8));
  await("retries", [&] { return controls().counters(a.port.device).not_ready > 8; });
  b.receive(0, 8);
  EXPECT_EQ(a.next().status, IBV_WC_SUCCESS);
  b.next();
  b.post(b.part(0, 8));
  EXPECT_EQ(b.next().status, IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_EQ(controls().counters(b.port.device).not_ready, 3);
}

TEST_F(VerbsModel, TimesOutOnACutPathAndFlushesTheRestWithWrongOpcodes) {
  connect(a, b);
  controls().cut(b.port);
  a.receive(0, 8);
  a.post(a.part(0, 8), IBV_WR_SEND, 0);
  a.post(a.part(8, 8), IBV_WR_SEND, 0);
  const ibv_wc first = a.next();
  EXPECT_EQ(first.status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_NE(first.opcode, IBV_WC_SEND);
  EXPECT_EQ(a.next().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(a.next().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_FALSE(is_readable(b.context->async_fd));
}

TEST_F(VerbsModel, IgnoresAWrongSequenceNumber) {
  a.aim_at(b);
  b.aim_at(a, 7, 1);
  a.post(a.part(0, 8), IBV_WR_RDMA_WRITE);
  EXPECT_EQ(a.next().status, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(VerbsModel, EndsBothPairsOnAWritePastTheRegion) {
  connect(a, b);
  a.peer_memory.addr += b.memory.size() - 7;
  a.post(a.part(0, 8), IBV_WR_RDMA_WRITE);
  EXPECT_EQ(a.next().status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(b.event(), IBV_EVENT_QP_ACCESS_ERR);
}

TEST_F(VerbsModel, LandsAHeldWriteAfterItsPairIsGone) {
  connect(a, b);
  fill(a.at(0, 8), 1);
  controls().hold(a.port);
  a.post(a.part(0, 8), IBV_WR_RDMA_WRITE);
  a.make_pair();
  EXPECT_TRUE(blank(b.at(0, 8)));
  controls().release(a.port);
  EXPECT_TRUE(holds(b.at(0, 8), 1));
}

TEST_F(VerbsModel, FailsADeliveredRequestAndACallOnDemand) {
  connect(a, b);
  b.receive(0, 8);
  controls().fail_call("ibv_post_send", ENOMEM, 0, 1);
  controls().fail_requests(a.port, {.status = IBV_WC_BAD_RESP_ERR, .delivered = true});
  EXPECT_EQ(a.post(a.part(0, 8)), ENOMEM);
  EXPECT_EQ(a.post(a.part(0, 8)), 0);
  EXPECT_EQ(a.next().status, IBV_WC_BAD_RESP_ERR);
  EXPECT_EQ(b.next().status, IBV_WC_SUCCESS);
  EXPECT_EQ(controls().stop_failing(), 2);
}

TEST_F(VerbsModel, WakesASleeperOnceForEachArming) {
  connect(a, b);
  b.receive(0, 8);
  b.receive(8, 8);
  ibv_req_notify_cq(b.cq, 0);
  a.post(a.part(0, 8));
  ASSERT_TRUE(is_readable(b.channel->fd, 20'000));
  ibv_cq* woken = nullptr;
  void* its_context = nullptr;
  ASSERT_EQ(ibv_get_cq_event(b.channel, &woken, &its_context), 0);
  a.post(a.part(0, 8));
  b.next();
  b.next();
  EXPECT_FALSE(is_readable(b.channel->fd));
  ibv_ack_cq_events(woken, 2);
  expect_violation("more events were acknowledged");
  ibv_ack_cq_events(woken, 1);
}

TEST_F(VerbsModel, ReportsPortsAndSharedReceivesByEvents) {
  ibv_srq_init_attr wanted{.srq_context = nullptr, .attr = {4, 1, 1}};
  b.srq = ibv_create_srq(b.pd, &wanted);
  b.make_pair();
  connect(a, b);
  b.receive(0, 8);
  ASSERT_EQ(ibv_modify_srq(b.srq, &wanted.attr, IBV_SRQ_LIMIT), 0);
  a.post(a.part(0, 8));
  EXPECT_EQ(b.event(), IBV_EVENT_SRQ_LIMIT_REACHED);
  controls().take_down(b.port);
  EXPECT_EQ(b.event(), IBV_EVENT_PORT_ERR);
  controls().fail_queue_pairs(b.port);
  EXPECT_EQ(b.event(), IBV_EVENT_QP_FATAL);
  ibv_async_event last{};
  ASSERT_EQ(ibv_get_async_event(b.context, &last), 0);
  EXPECT_EQ(last.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
  b.make_pair();
  expect_violation("unacknowledged events");
  EXPECT_TRUE(b.is_quiet()) << "the receive's completion goes with its pair";
}

TEST_F(VerbsModel, ObjectsToLiveChildrenAndToAnOverrun) {
  EXPECT_EQ(ibv_dealloc_pd(a.pd), EBUSY);
  expect_violation("protection domain");
  EXPECT_EQ(ibv_close_device(a.context), -1);
  expect_violation("context was closed");
  ibv_srq_init_attr wanted{.srq_context = nullptr, .attr = {1000, 1, 0}};
  b.srq = ibv_create_srq(b.pd, &wanted);
  b.make_pair();
  connect(a, b);
  for (int i = 0; i <= b.cq->cqe; ++i) {
    b.receive(0, 8);
    a.post(a.part(0, 8));
    for (ibv_wc done{}; ibv_poll_cq(a.cq, 1, &done) == 0;) {
    }
  }
  EXPECT_EQ(b.event(), IBV_EVENT_CQ_ERR);
  expect_violation("overran");
}

TEST(RoceModel, HasGapsAndNeedsAGlobalRouteToANeighbour) {
  const FreshModel model;
  const std::vector gids{Gid::v1_link_local, Gid::gap, Gid::v2_ipv6, Gid::v2_ipv4};
  Node a({.fabric = Fabric::roce, .ports = {{.gids = gids}}}, true);
  Node b({.fabric = Fabric::roce}, true);
  const Node far({.fabric = Fabric::roce, .ports = {{.subnet = "far"}}});
  ibv_gid_entry entry{};
  EXPECT_EQ(ibv_query_gid_ex(a.context, 1, 1, &entry, 0), ENODATA);
  EXPECT_EQ(ibv_query_gid_ex(a.context, 1, 3, &entry, 0), 0);
  EXPECT_EQ(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
  ibv_ah_attr address = a.address_of(far);
  EXPECT_EQ(ibv_create_ah(a.pd, &address), nullptr);
  EXPECT_EQ(errno, ETIMEDOUT);
  address.is_global = 0;
  EXPECT_EQ(ibv_create_ah(a.pd, &address), nullptr);
  EXPECT_EQ(errno, EINVAL);

  connect(a, b);
  fill(a.at(0, 100), 1);
  a.post(a.part(0, 100));
  EXPECT_EQ(a.next().status, IBV_WC_SUCCESS) << "though nobody received it";
  b.receive(0, 200);
  a.post(a.part(0, 100));
  EXPECT_EQ(b.next().byte_len, 140);
  EXPECT_TRUE(holds(b.at(40, 100), 1));
}

}  // namespace
}  // namespace polyrail::test::rdma
