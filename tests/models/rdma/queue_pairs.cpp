// Making and destroying queue pairs, and their states.
#include <algorithm>
#include <bit>
#include <cstring>

#include "models/rdma/state.h"
#include "models/rdma/wire.h"

namespace polyrail::test::rdma::model {
namespace {

constexpr std::uint64_t send_operations = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
constexpr std::uint64_t write_operations =
    IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;

std::uint64_t operations_of(const Device& device, ibv_qp_type type) {
  if (type == IBV_QPT_UD) return send_operations;
  const bool reads = !device.efa() || device.spec.efa.read;
  const bool writes = !device.efa() || device.spec.efa.write;
  return send_operations | (reads ? IBV_QP_EX_WITH_RDMA_READ : 0) | (writes ? write_operations : 0);
}

ibv_qp_cap fit_to_efa(const EfaSpec& efa, ibv_qp_cap cap) {
  insist(cap.max_recv_sge != 0, "EFA's library divides by max_recv_sge, which is 0");
  require(cap.max_send_sge <= 2 && cap.max_recv_sge <= 3 && cap.max_inline_data <= efa.wide_inline);
  require(cap.max_send_wr <= efa.send_depth / (cap.max_inline_data > 32 ? 2 : 1));
  require(cap.max_recv_wr <= efa.receive_depth / cap.max_recv_sge);
  cap.max_send_wr = std::bit_ceil(std::max(cap.max_send_wr, 16U));
  cap.max_recv_wr = std::bit_ceil(cap.max_recv_wr * cap.max_recv_sge) / cap.max_recv_sge;
  return cap;
}

ibv_qp_cap fit_to_mlx5(const DeviceSpec& spec, ibv_qp_cap cap, bool shared) {
  require(cap.max_send_sge <= 30 && cap.max_inline_data <= spec.max_inline);
  require(cap.max_send_wr <= spec.max_depth);
  if (cap.max_send_wr != 0) cap.max_send_wr = std::bit_ceil(cap.max_send_wr);
  if (shared) cap.max_recv_wr = cap.max_recv_sge = 0;
  require(cap.max_recv_wr <= spec.max_depth && cap.max_recv_sge <= 30);
  if (cap.max_recv_wr != 0) cap.max_recv_wr = std::bit_ceil(cap.max_recv_wr);
  return cap;
}

// EFA gives out the lowest free number, so that a dead peer's comes back at once.
std::uint32_t new_number(Device& device) {
  if (!device.efa()) return ++device.last_pair;
  std::uint32_t number = 0;
  while (device.pairs.contains(number)) ++number;
  return number;
}

ibv_qp* create_pair(ibv_context* /*context*/, ibv_qp_init_attr_ex* wanted) {
  return enter("ibv_create_qp", [&] {
    require(wanted->qp_type != IBV_QPT_DRIVER, EOPNOTSUPP);
    return &make_pair(*wanted).qp_base;
  });
}

struct Masks {
  int required = 0;
  int optional = 0;
};

// The kernel's table, less alternate paths and the draining of the send queue.
Masks masks_of(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return {};
  const bool connected = type == IBV_QPT_RC;
  const int rights = connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY;
  const int place = IBV_QP_PKEY_INDEX | IBV_QP_PORT | rights;
  if (to == IBV_QPS_INIT && from == IBV_QPS_RESET) return {.required = place};
  if (to == IBV_QPS_INIT && from == IBV_QPS_INIT) return {.optional = place};
  if (to == IBV_QPS_RTR && from == IBV_QPS_INIT) {
    const int peer = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    return {connected ? peer : 0, IBV_QP_PKEY_INDEX | rights};
  }
  require(to == IBV_QPS_RTS && (from == IBV_QPS_RTR || from == IBV_QPS_RTS));
  const int optional = IBV_QP_CUR_STATE | rights | (connected ? IBV_QP_MIN_RNR_TIMER : 0);
  if (from == IBV_QPS_RTS) return {.optional = optional};
  const int retries =
      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  return {IBV_QP_SQ_PSN | (connected ? retries : 0),
          optional | (type == IBV_QPT_DRIVER ? IBV_QP_RNR_RETRY : 0)};
}

ibv_qp_attr merged(ibv_qp_attr now, const ibv_qp_attr& wanted, int mask) {
  const auto take = [&](int bit, auto field) {
    if ((mask & bit) != 0) now.*field = wanted.*field;
  };
  take(IBV_QP_STATE, &ibv_qp_attr::qp_state);
  take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  take(IBV_QP_PORT, &ibv_qp_attr::port_num);
  take(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  take(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  now.rq_psn &= psn_mask;
  now.sq_psn &= psn_mask;
  return now;
}

void check_values(const Device& device, const ibv_qp_attr& next, int mask) {
  require(next.pkey_index == 0, device.efa() ? EOPNOTSUPP : EINVAL);
  require(next.qkey < 0x8000'0000, EPERM);
  require(std::max(next.max_rd_atomic, next.max_dest_rd_atomic) <= device.spec.max_reads);
  if ((mask & IBV_QP_PATH_MTU) != 0) {
    require(next.path_mtu >= IBV_MTU_256 && next.path_mtu <= IBV_MTU_4096);
  }
  insist(next.timeout < 32 && next.min_rnr_timer < 32 && next.retry_cnt < 8 && next.rnr_retry < 8 &&
             next.dest_qp_num <= psn_mask,
         "an attribute of a queue pair has more bits than its field");
}

void reset_pair(QueuePair& pair) {
  disown_completions(pair);
  withdraw(pair);
  pair.requests.clear();
  pair.receives.posted.clear();
  pair.used = pair.unreported = pair.receives.used = 0;
  const ibv_qp_cap cap = pair.attributes.cap;
  pair.attributes = {};
  pair.attributes.cap = cap;
  pair.attributes.rnr_retry = for_ever;
}

}  // namespace

void offer_queue_pairs(Context& context) { context.create_qp_ex = create_pair; }

QueuePair& make_pair(ibv_qp_init_attr_ex& wanted) {
  State& all = state();
  require(only(wanted.comp_mask, IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS),
          EOPNOTSUPP);
  require((wanted.comp_mask & IBV_QP_INIT_ATTR_PD) != 0);
  Domain& domain = all.domains.of(wanted.pd);
  Device& device = *working(*domain.owner).device;
  const ibv_qp_type type = wanted.qp_type;
  require(type == IBV_QPT_UD || type == (device.efa() ? IBV_QPT_DRIVER : IBV_QPT_RC), EOPNOTSUPP);
  const bool builds = (wanted.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
  require(!builds || only(wanted.send_ops_flags, operations_of(device, type)), EOPNOTSUPP);
  require(wanted.send_cq != nullptr && wanted.recv_cq != nullptr);
  require(wanted.srq == nullptr || !device.efa());
  CompletionQueue& send_queue = all.queues.of(wanted.send_cq);
  CompletionQueue& receive_queue = all.queues.of(wanted.recv_cq);
  require(send_queue.owner == domain.owner && receive_queue.owner == domain.owner);
  SharedReceives* const shared =
      wanted.srq != nullptr ? &all.shared_receives.of(wanted.srq) : nullptr;
  const ibv_qp_cap cap = device.efa() ? fit_to_efa(device.spec.efa, wanted.cap)
                                      : fit_to_mlx5(device.spec, wanted.cap, shared != nullptr);
  require(device.pairs.size() < device.spec.max_queue_pairs, ENOMEM);

  QueuePair& pair = all.pairs.make(*domain.owner);
  ibv_qp& seen = pair.qp_base;
  seen.context = domain.context;
  seen.qp_context = wanted.qp_context;
  seen.pd = wanted.pd;
  seen.send_cq = wanted.send_cq;
  seen.recv_cq = wanted.recv_cq;
  seen.srq = wanted.srq;
  seen.qp_num = new_number(device);
  seen.qp_type = type;
  pair.domain = &domain;
  pair.send_queue = &send_queue;
  pair.receive_queue = &receive_queue;
  pair.shared = shared;
  pair.signals_all = wanted.sq_sig_all != 0;
  pair.attributes.cap = wanted.cap = cap;
  pair.attributes.rnr_retry = for_ever;
  pair.receives.depth = cap.max_recv_wr;
  pair.receives.max_parts = cap.max_recv_sge;
  if (builds) offer_builders(pair, wanted.send_ops_flags);
  ++domain.children;
  ++send_queue.children;
  ++receive_queue.children;
  if (shared != nullptr) ++shared->children;
  device.pairs[seen.qp_num] = &pair;
  ++device.counters.queue_pairs;
  start_device();
  return pair;
}

EXPORTED ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  ibv_qp_init_attr_ex wanted{};
  std::memcpy(static_cast<void*>(&wanted), qp_init_attr, sizeof *qp_init_attr);
  wanted.comp_mask = IBV_QP_INIT_ATTR_PD;
  wanted.pd = pd;
  ibv_qp* const pair = create_pair(nullptr, &wanted);
  qp_init_attr->cap = wanted.cap;
  return pair;
}

EXPORTED ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
  return enter("ibv_qp_to_qp_ex", [&]() -> ibv_qp_ex* {
    QueuePair& pair = state().pairs.of(qp);
    return pair.wr_start != nullptr ? &pair : nullptr;
  });
}

EXPORTED int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  if ((attr_mask & IBV_QP_AV) != 0) std::this_thread::sleep_for(state().joining_time.load());
  return enter("ibv_modify_qp", [&] {
    QueuePair& pair = state().pairs.of(qp);
    Device& device = pair.nic();
    const ibv_qp_attr next = merged(pair.attributes, *attr, attr_mask);
    const bool ends = next.qp_state == IBV_QPS_ERR || next.qp_state == IBV_QPS_RESET;
    if (!ends) working(*pair.owner);
    if (device.efa()) {
      const int known = IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                        IBV_QP_QKEY | IBV_QP_SQ_PSN;
      require(only(attr_mask, known | (device.spec.efa.rnr_retry ? IBV_QP_RNR_RETRY : 0)),
              EOPNOTSUPP);
    }
    const Masks masks = masks_of(qp->qp_type, pair.state(), next.qp_state);
    require(only(masks.required, attr_mask));
    require(only(attr_mask, masks.required | masks.optional | IBV_QP_STATE));
    check_values(device, next, attr_mask);
    if (next.qp_state == IBV_QPS_RESET) {
      reset_pair(pair);
    } else if (ends) {
      stop(pair);
    } else {
      PortState& port = port_of(device, next.port_num);
      if ((attr_mask & IBV_QP_AV) != 0) {
        require(next.ah_attr.port_num == port.number);
        pair.route = make_route(device, next.ah_attr);
      }
      pair.port = &port;
      pair.attributes = next;
    }
    qp->state = pair.state();
    return 0;
  });
}

EXPORTED int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask,
                          ibv_qp_init_attr* init_attr) {
  return enter("ibv_query_qp", [&] {
    const QueuePair& pair = state().pairs.of(qp);
    *attr = pair.attributes;
    attr->cur_qp_state = pair.state();
    *init_attr = {qp->qp_context, qp->send_cq, qp->recv_cq,     qp->srq,
                  attr->cap,      qp->qp_type, pair.signals_all};
    if ((attr_mask & IBV_QP_STATE) != 0) qp->state = pair.state();
    return 0;
  });
}

EXPORTED int ibv_destroy_qp(ibv_qp* qp) {
  return enter("ibv_destroy_qp", [&] {
    QueuePair& pair = state().pairs.of(qp);
    if (pair.unacknowledged != 0) {
      violation("a queue pair was destroyed with unacknowledged events, which hangs");
    }
    reset_pair(pair);
    pair.owner->events.forget(qp);
    --pair.domain->children;
    --pair.send_queue->children;
    --pair.receive_queue->children;
    if (pair.shared != nullptr) --pair.shared->children;
    pair.nic().pairs.erase(qp->qp_num);
    state().pairs.destroy(pair);
    wake_device();
    return 0;
  });
}

}  // namespace polyrail::test::rdma::model
