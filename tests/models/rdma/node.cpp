#include "models/rdma/node.h"

#include <poll.h>

#include "support/patience.h"

namespace polyrail::test::rdma {
namespace {

void must(int error) {
  if (error != 0) throw std::system_error(error, std::generic_category(), "verbs");
}

template <typename Object>
Object* made(Object* object) {
  must(object == nullptr ? errno : 0);
  return object;
}

}  // namespace

Node::Node(DeviceSpec spec, bool datagrams)
    : fabric(spec.fabric),
      type(datagrams               ? IBV_QPT_UD
           : fabric == Fabric::efa ? IBV_QPT_DRIVER
                                   : IBV_QPT_RC) {
  static int hosts = 0;
  spec.host = std::to_string(++hosts);
  port.device = controls().add_device(spec);
  controls().enter_host(spec.host);
  ibv_device** const list = ibv_get_device_list(nullptr);
  context = made(ibv_open_device(list[0]));
  ibv_free_device_list(list);
  pd = made(ibv_alloc_pd(context));
  const unsigned access = spec.efa.write ? all_access : all_access & ~IBV_ACCESS_REMOTE_WRITE;
  mr = made(ibv_reg_mr(pd, memory.data(), memory.size(), access));
  channel = made(ibv_create_comp_channel(context));
  ibv_cq_init_attr_ex wanted{};
  wanted.cqe = 2 * depth;
  wanted.channel = spec.efa.notifications ? channel : nullptr;
  wanted.wc_flags = IBV_WC_STANDARD_FLAGS;
  efadv_cq_init_attr extra{.comp_mask = 0, .wc_flags = EFADV_WC_EX_WITH_SGID};
  cq_ex = made(fabric == Fabric::efa ? efadv_create_cq(context, &wanted, &extra, sizeof extra)
                                     : ibv_create_cq_ex(context, &wanted));
  cq = ibv_cq_ex_to_cq(cq_ex);
  make_pair();
}

Node::~Node() {
  if (qp != nullptr) ibv_destroy_qp(qp);
  if (srq != nullptr) ibv_destroy_srq(srq);
  if (ah != nullptr) ibv_destroy_ah(ah);
  ibv_destroy_cq(cq);
  ibv_destroy_comp_channel(channel);
  if (mr != nullptr) ibv_dereg_mr(mr);
  ibv_dealloc_pd(pd);
  ibv_close_device(context);
}

void Node::make_pair() {
  if (qp != nullptr) must(ibv_destroy_qp(qp));
  ibv_qp_init_attr_ex wanted{};
  wanted.send_cq = wanted.recv_cq = cq;
  wanted.srq = srq;
  wanted.cap = {depth, depth, 2, 1, 32};
  wanted.qp_type = type;
  wanted.pd = pd;
  wanted.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  wanted.send_ops_flags = IBV_QP_EX_WITH_SEND;
  if (type != IBV_QPT_UD) wanted.send_ops_flags |= IBV_QP_EX_WITH_RDMA_READ;
  if (type == IBV_QPT_DRIVER) {
    efadv_device_attr device{};
    must(efadv_query_device(context, &device, sizeof device));
    if ((device.device_caps & 0x8U) != 0) wanted.send_ops_flags |= IBV_QP_EX_WITH_RDMA_WRITE;
  }
  efadv_qp_init_attr extra{};
  qp = made(type == IBV_QPT_DRIVER ? efadv_create_qp_ex(context, &wanted, &extra, sizeof extra)
                                   : ibv_create_qp_ex(context, &wanted));
  ibv_qp_attr next{};
  next.qp_state = IBV_QPS_INIT;
  next.port_num = 1;
  next.qkey = qkey;
  next.qp_access_flags = all_access;
  const int rights = type == IBV_QPT_RC ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY;
  must(ibv_modify_qp(qp, &next, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | rights));
  next.qp_state = IBV_QPS_RTR;
  if (type != IBV_QPT_RC) must(ibv_modify_qp(qp, &next, IBV_QP_STATE));
}

ibv_ah_attr Node::address_of(const Node& peer) const {
  ibv_port_attr its{};
  must(ibv_query_port(peer.context, 1, &its));
  ibv_ah_attr address{};
  address.port_num = 1;
  address.dlid = its.lid;
  address.is_global = fabric != Fabric::infiniband ? 1 : 0;
  address.grh.sgid_index = fabric == Fabric::roce ? 3 : 0;
  must(ibv_query_gid(peer.context, 1, address.grh.sgid_index, &address.grh.dgid));
  return address;
}

void Node::aim_at(const Node& peer, std::uint8_t rnr_retry, std::uint32_t psn) {
  peer_number = peer.qp->qp_num;
  peer_memory = peer.part(0, peer.memory.size());
  peer_memory.lkey = peer.mr->rkey;
  ibv_qp_attr next{};
  next.ah_attr = address_of(peer);
  next.path_mtu = IBV_MTU_4096;
  next.dest_qp_num = peer_number;
  next.rq_psn = psn;
  next.max_rd_atomic = next.max_dest_rd_atomic = 4;
  next.min_rnr_timer = 1;
  next.timeout = 8;
  next.retry_cnt = 2;
  next.rnr_retry = rnr_retry;
  int mask = IBV_QP_STATE | IBV_QP_SQ_PSN | (type != IBV_QPT_UD ? IBV_QP_RNR_RETRY : 0);
  if (type == IBV_QPT_RC) {
    next.qp_state = IBV_QPS_RTR;
    must(ibv_modify_qp(qp, &next,
                       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                           IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_MAX_QP_RD_ATOMIC;
  } else if (ah == nullptr) {
    ah = made(ibv_create_ah(pd, &next.ah_attr));
  }
  next.qp_state = IBV_QPS_RTS;
  must(ibv_modify_qp(qp, &next, mask));
}

ibv_sge Node::part(std::size_t offset, std::size_t size) const {
  return {reinterpret_cast<std::uintptr_t>(&memory[offset]), static_cast<std::uint32_t>(size),
          mr->lkey};
}

std::span<std::byte> Node::at(std::size_t offset, std::size_t size) {
  return std::span(memory).subspan(offset, size);
}

int Node::receive(std::size_t offset, std::size_t size) {
  ibv_sge room = part(offset, size);
  ibv_recv_wr work{.wr_id = offset, .next = nullptr, .sg_list = &room, .num_sge = 1};
  ibv_recv_wr* bad = nullptr;
  return srq != nullptr ? ibv_post_srq_recv(srq, &work, &bad) : ibv_post_recv(qp, &work, &bad);
}

int Node::post(ibv_sge data, ibv_wr_opcode opcode, unsigned flags) {
  ibv_send_wr work{};
  work.wr_id = data.addr;
  work.sg_list = &data;
  work.num_sge = 1;
  work.opcode = opcode;
  work.send_flags = flags;
  work.imm_data = 0x1234;
  if (type == IBV_QPT_RC) {
    work.wr.rdma = {peer_memory.addr, peer_memory.lkey};
  } else {
    work.wr.ud = {ah, peer_number, qkey};
  }
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(qp, &work, &bad);
}

void Node::build(ibv_sge data, ibv_wr_opcode opcode, unsigned flags) {
  ibv_qp_ex* const batch = ibv_qp_to_qp_ex(qp);
  batch->wr_id = data.addr;
  batch->wr_flags = flags;
  if (opcode == IBV_WR_SEND) {
    ibv_wr_send(batch);
  } else {
    (opcode == IBV_WR_RDMA_READ ? ibv_wr_rdma_read : ibv_wr_rdma_write)(batch, peer_memory.lkey,
                                                                        peer_memory.addr);
  }
  ibv_wr_set_sge(batch, data.lkey, data.addr, data.length);
  ibv_wr_set_ud_addr(batch, ah, peer_number, qkey);
}

ibv_wc Node::next() {
  ibv_wc completion{};
  await("a completion", [&] { return ibv_poll_cq(cq, 1, &completion) == 1; });
  return completion;
}

bool Node::is_quiet() {
  ibv_wc completion{};
  for (int turn = 0; turn < 1000; ++turn) {
    if (ibv_poll_cq(cq, 1, &completion) != 0) return false;
  }
  return true;
}

ibv_event_type Node::event() {
  ibv_async_event it{};
  await("an event", [&] { return is_readable(context->async_fd); });
  must(ibv_get_async_event(context, &it));
  ibv_ack_async_event(&it);
  return it.event_type;
}

void connect(Node& one, Node& other) {
  one.aim_at(other);
  other.aim_at(one);
}

bool is_readable(int descriptor, int milliseconds) {
  pollfd wanted{.fd = descriptor, .events = POLLIN, .revents = 0};
  return poll(&wanted, 1, milliseconds) == 1;
}

void expect_violation(const char* words) {
  EXPECT_THAT(controls().take_violations(), testing::ElementsAre(testing::HasSubstr(words)));
}

}  // namespace polyrail::test::rdma
