// The model of EFA is as strict as it claims to be.
#include <algorithm>

#include "models/rdma/node.h"
#include "support/patience.h"

namespace polyrail::test::rdma {
namespace {

DeviceSpec efa(EfaSpec spec = {.timeout = 2ms}) { return {.fabric = Fabric::efa, .efa = spec}; }

struct EfaModel : testing::Test {
  FreshModel model;
  Node a{efa()};
  Node b{efa()};

  // The vendor error of one request.
  std::uint32_t outcome(ibv_sge data, ibv_wr_opcode opcode = IBV_WR_SEND) {
    ibv_wr_start(ibv_qp_to_qp_ex(a.qp));
    a.build(data, opcode);
    EXPECT_EQ(ibv_wr_complete(ibv_qp_to_qp_ex(a.qp)), 0);
    return a.next().vendor_err;
  }
};

TEST_F(EfaModel, ReordersDeliveriesAndCompletionsAndLosesNothing) {
  connect(a, b);
  std::vector<std::byte> sent;
  ibv_wr_start(ibv_qp_to_qp_ex(a.qp));
  for (std::size_t i = 0; i < Node::depth; ++i) {
    a.memory[i] = sent.emplace_back(static_cast<std::byte>(i));
    b.receive(i, 1);
    a.build(a.part(i, 1));
  }
  ASSERT_EQ(ibv_wr_complete(ibv_qp_to_qp_ex(a.qp)), 0);
  EXPECT_EQ(a.post(a.part(0, 1)), ENOMEM);
  std::vector<std::uint64_t> completed;
  while (completed.size() < Node::depth) completed.push_back(a.next().wr_id);
  EXPECT_FALSE(std::ranges::is_sorted(completed));
  EXPECT_FALSE(std::ranges::is_sorted(b.at(0, Node::depth)));
  EXPECT_TRUE(std::ranges::is_permutation(b.at(0, Node::depth), sent));
  EXPECT_EQ(controls().counters(a.port.device).doorbells, 1);
}

TEST_F(EfaModel, RefusesWhatTheProviderRefuses) {
  EXPECT_EQ(a.post(a.part(0, 8)), EINVAL) << "not in the state RTS";
  connect(a, b);
  EXPECT_EQ(a.post(a.part(0, 8), IBV_WR_SEND, 0), EINVAL);
  EXPECT_EQ(a.post(a.part(0, 8), IBV_WR_SEND, IBV_SEND_SIGNALED | IBV_SEND_FENCE), EINVAL);
  EXPECT_EQ(a.post(a.part(0, 33), IBV_WR_SEND, IBV_SEND_SIGNALED | IBV_SEND_INLINE), EINVAL);
  EXPECT_EQ(a.post(a.part(0, 8), IBV_WR_RDMA_READ), EINVAL);
  EXPECT_EQ(ibv_req_notify_cq(a.cq, 1), EOPNOTSUPP);
  ibv_wr_start(ibv_qp_to_qp_ex(a.qp));
  a.build(a.part(0, 8));
  a.build(a.part(0, 8), IBV_WR_SEND, 0);
  EXPECT_EQ(ibv_wr_complete(ibv_qp_to_qp_ex(a.qp)), EINVAL);
  EXPECT_EQ(controls().counters(a.port.device).requests, 0);

  const Node old(efa({.write = false, .notifications = false}));
  EXPECT_EQ(ibv_create_cq(old.context, 1, nullptr, old.channel, 0), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
  EXPECT_EQ(ibv_reg_mr(old.pd, a.memory.data(), 8, all_access), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
  efadv_device_attr attributes{};
  EXPECT_EQ(efadv_query_device(Node().context, &attributes, sizeof attributes), EOPNOTSUPP);
}

TEST_F(EfaModel, NamesASenderByItsGidUntilItsHandleIsKnown) {
  a.aim_at(b);
  const auto sender = [&](int gid_result) {
    b.receive(0, 8);
    EXPECT_EQ(outcome(a.part(0, 8)), 0);
    ibv_poll_cq_attr how{};
    EXPECT_EQ(ibv_start_poll(b.cq_ex, &how), 0);
    ibv_gid gid = b.address_of(b).grh.dgid;
    EXPECT_EQ(efadv_wc_read_sgid(efadv_cq_from_ibv_cq_ex(b.cq_ex), &gid), gid_result);
    EXPECT_EQ(gid.global.interface_id == b.address_of(a).grh.dgid.global.interface_id,
              gid_result == 0);
    const std::uint32_t number = ibv_wc_read_slid(b.cq_ex);
    ibv_end_poll(b.cq_ex);
    return number;
  };
  EXPECT_EQ(sender(0), 0xffff);
  b.aim_at(a);
  EXPECT_EQ(sender(0), 0xffff);
  efadv_ah_attr handle{};
  ASSERT_EQ(efadv_query_ah(b.ah, &handle, sizeof handle), 0);
  EXPECT_EQ(sender(-ENOENT), handle.ahn);
}

TEST_F(EfaModel, ReusesTheNumbersOfPairsAndHandles) {
  a.aim_at(b);
  const std::uint32_t number = a.qp->qp_num;
  a.make_pair();
  EXPECT_EQ(a.qp->qp_num, number);
  efadv_ah_attr before{};
  efadv_ah_attr after{};
  efadv_query_ah(a.ah, &before, sizeof before);
  ibv_destroy_ah(std::exchange(a.ah, nullptr));
  a.aim_at(Node(efa()));
  efadv_query_ah(a.ah, &after, sizeof after);
  EXPECT_EQ(after.ahn, before.ahn);
}

TEST_F(EfaModel, GivesEachRemoteErrorAndStaysUsable) {
  a.aim_at(b, 1);
  controls().cut(b.port);
  EXPECT_EQ(outcome(a.part(0, 8)), 15);
  controls().mend(b.port);
  EXPECT_EQ(outcome(a.part(0, 8)), 10);
  EXPECT_EQ(outcome(a.part(0, 8), IBV_WR_RDMA_READ), 14);
  b.aim_at(a);
  fill(b.memory, 1);
  EXPECT_EQ(outcome(a.part(0, 20'000), IBV_WR_RDMA_READ), 0);
  EXPECT_TRUE(holds(a.at(0, 20'000), 1));
  ++a.peer_memory.lkey;
  EXPECT_EQ(outcome(a.part(0, 8), IBV_WR_RDMA_WRITE), 7);
  b.receive(0, 7);
  EXPECT_EQ(outcome(a.part(0, 8)), 11);
  ++a.peer_number;
  EXPECT_EQ(outcome(a.part(0, 8)), 9);
  controls().fail_requests(a.port, {.vendor_error = 8});
  a.post(a.part(0, 8));
  EXPECT_EQ(a.next().status, IBV_WC_REM_ABORT_ERR);
  controls().take_down(b.port);
  EXPECT_EQ(outcome(a.part(0, 8)), 13);
  EXPECT_FALSE(is_readable(b.context->async_fd));
}

TEST_F(EfaModel, EndsThePairOnALocalError) {
  connect(a, b);
  EXPECT_EQ(outcome(a.part(0, 8929)), 6);
  EXPECT_EQ(outcome(a.part(0, 8)), 1);
}

TEST_F(EfaModel, ObjectsToAPollInABatchAndToLeftoverCompletions) {
  connect(a, b);
  const auto finish_a_write = [&] {
    ibv_wr_start(ibv_qp_to_qp_ex(a.qp));
    a.build(a.part(0, 8), IBV_WR_RDMA_WRITE);
    ibv_wr_complete(ibv_qp_to_qp_ex(a.qp));
    await("the write", [&] { return controls().held(a.port.device).unfinished_requests == 0; });
  };
  finish_a_write();
  ibv_wr_start(ibv_qp_to_qp_ex(a.qp));
  a.next();
  ibv_wr_abort(ibv_qp_to_qp_ex(a.qp));
  expect_violation("inside a batch");
  finish_a_write();
  a.make_pair();
  ibv_wc leftover{};
  EXPECT_EQ(ibv_poll_cq(a.cq, 1, &leftover), -EINVAL);
  expect_violation("taken for that of a new one");
}

TEST_F(EfaModel, AbortsTheWorkOfAHandleWhoseTwinIsDestroyed) {
  connect(a, b);
  ibv_ah_attr address = a.address_of(b);
  ibv_ah* const twin = ibv_create_ah(a.pd, &address);
  a.post(a.part(0, 8));
  ibv_destroy_ah(twin);
  EXPECT_EQ(a.next().vendor_err, 4);
  expect_violation("twin");
}

}  // namespace
}  // namespace polyrail::test::rdma
