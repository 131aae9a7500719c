// Posting receives, and shared receive queues.
#include <algorithm>
#include <bit>

#include "models/rdma/state.h"
#include "models/rdma/wire.h"

namespace polyrail::test::rdma::model {
namespace {

// `next` moves along, so that a refusal leaves it at the bad one.
void post_receives(Device& device, Receives& receives, ibv_recv_wr*& next) {
  ++device.counters.receive_doorbells;
  for (; next != nullptr; next = next->next) {
    require(static_cast<std::uint32_t>(next->num_sge) <= receives.max_parts);
    require(receives.used < receives.depth, ENOMEM);
    Receive receive{.id = next->wr_id, .parts = {next->sg_list, next->sg_list + next->num_sge}};
    if (device.efa()) {
      insist(!receive.parts.empty(), "a receive without a buffer takes a slot of EFA for good");
      for (const ibv_sge& part : receive.parts) {
        insist(part.length <= UINT16_MAX, "a receive is longer than the 16 bits that EFA keeps");
      }
    }
    receives.posted.push_back(std::move(receive));
    ++receives.used;
    ++device.counters.receives;
  }
}

int post_receive(ibv_qp* qp, ibv_recv_wr* next, ibv_recv_wr** bad) {
  const int error = enter("ibv_post_recv", [&] {
    QueuePair& pair = state().pairs.of(qp);
    require(!pair.nic().efa() || (qp->state != IBV_QPS_RESET && qp->state != IBV_QPS_ERR));
    insist(pair.shared == nullptr, "a receive was posted past the shared receive queue");
    insist(pair.state() != IBV_QPS_RESET, "a receive was posted in the state RESET");
    if (pair.state() == IBV_QPS_ERR) activate(pair);
    post_receives(pair.nic(), pair.receives, next);
    return 0;
  });
  if (error != 0) *bad = next;
  return error;
}

int post_shared_receive(ibv_srq* srq, ibv_recv_wr* next, ibv_recv_wr** bad) {
  const int error = enter("ibv_post_srq_recv", [&] {
    SharedReceives& shared = state().shared_receives.of(srq);
    post_receives(shared.nic(), shared.receives, next);
    return 0;
  });
  if (error != 0) *bad = next;
  return error;
}

}  // namespace

void offer_receives(Context& context) {
  context.context.ops.post_recv = post_receive;
  context.context.ops.post_srq_recv = post_shared_receive;
}

EXPORTED ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  return enter("ibv_create_srq", [&]() -> ibv_srq* {
    Domain& domain = state().domains.of(pd);
    const Device& device = *working(*domain.owner).device;
    ibv_srq_attr& size = srq_init_attr->attr;
    require(!device.efa(), EOPNOTSUPP);
    require(size.max_wr != 0 && size.max_wr < device.spec.max_depth && size.max_sge <= 31);
    SharedReceives& shared = state().shared_receives.make(*domain.owner);
    shared.context = pd->context;
    shared.srq_context = srq_init_attr->srq_context;
    shared.pd = pd;
    shared.receives.depth = size.max_wr = std::bit_ceil(size.max_wr + 1) - 1;
    shared.receives.max_parts = size.max_sge = std::max(size.max_sge, 1U);
    ++domain.children;
    return &shared;
  });
}

EXPORTED int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* srq_attr, int srq_attr_mask) {
  return enter("ibv_modify_srq", [&] {
    SharedReceives& shared = state().shared_receives.of(srq);
    require(srq_attr_mask == IBV_SRQ_LIMIT && srq_attr->srq_limit <= shared.receives.depth);
    shared.limit = srq_attr->srq_limit;
    return 0;
  });
}

EXPORTED int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* srq_attr) {
  return enter("ibv_query_srq", [&] {
    const SharedReceives& shared = state().shared_receives.of(srq);
    *srq_attr = {shared.receives.depth, shared.receives.max_parts, shared.limit};
    return 0;
  });
}

EXPORTED int ibv_destroy_srq(ibv_srq* srq) {
  return enter("ibv_destroy_srq", [&] {
    SharedReceives& shared = state().shared_receives.of(srq);
    insist(shared.children == 0, "shared receives were destroyed before their queue pair", EBUSY);
    if (shared.unacknowledged != 0) {
      violation("shared receives were destroyed with unacknowledged events, which hangs");
    }
    shared.owner->events.forget(srq);
    --state().domains.of(srq->pd).children;
    state().shared_receives.destroy(shared);
    return 0;
  });
}

}  // namespace polyrail::test::rdma::model
