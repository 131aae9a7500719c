// Posting to a send queue, by ibv_post_send and by the ibv_wr calls.
#include <algorithm>
#include <span>
#include <utility>

#include "models/rdma/state.h"
#include "models/rdma/wire.h"

namespace polyrail::test::rdma::model {
namespace {

constexpr const char* nested_batch = "a send queue was used inside its own batch, which deadlocks";

void add_inline(Request& request, const void* data, std::size_t size) {
  const auto* const bytes = static_cast<const std::byte*>(data);
  request.bytes.insert(request.bytes.end(), bytes, bytes + size);
  request.length += size;
}

void add_part(Request& request, const ibv_sge& part) {
  request.parts.push_back(part);
  request.length += part.length;
}

void check_for_efa(const QueuePair& pair, const Request& request, std::size_t ahead) {
  const ibv_qp_cap& cap = pair.attributes.cap;
  require(pair.qp_base.state == IBV_QPS_RTS);
  require(pair.signals_all || (request.flags & IBV_SEND_SIGNALED) != 0);
  require(only(request.flags, IBV_SEND_SIGNALED | IBV_SEND_INLINE));
  require(pair.used + ahead < cap.max_send_wr, ENOMEM);
  require(request.bytes.size() <= cap.max_inline_data);
  require(!request.is_inline() || request.sends() || (pair.inline_writes && !request.reads()));
  require(request.parts.size() <= (request.sends() ? cap.max_send_sge : 1));
}

void check_for_mlx5(const QueuePair& pair, const Request& request, std::size_t ahead) {
  const ibv_qp_cap& cap = pair.attributes.cap;
  const auto signalled = [](const Request& it) { return (it.flags & IBV_SEND_SIGNALED) != 0; };
  if (pair.used == cap.max_send_wr && pair.used == pair.unreported + pair.requests.size() &&
      pair.state() == IBV_QPS_RTS && std::ranges::none_of(pair.requests, signalled)) {
    violation("a send queue is full of unsignalled requests, and so stuck for good");
  }
  require(pair.used + ahead < cap.max_send_wr, ENOMEM);
  require(request.parts.size() <= cap.max_send_sge, ENOMEM);
  require(request.bytes.size() <= cap.max_inline_data, ENOMEM);
  require(request.sends() || pair.qp_base.qp_type == IBV_QPT_RC);
  insist(pair.state() == IBV_QPS_RTS || pair.state() == IBV_QPS_ERR,
         "a request was posted before the state RTS");
  insist(!request.reads() || !request.is_inline(), "a read was posted as inline");
  insist(!request.reads() || pair.attributes.max_rd_atomic != 0 || pair.state() == IBV_QPS_ERR,
         "a read was posted with a max_rd_atomic of 0, and never starts");
}

// `ahead` requests of the same batch are not in the queue yet.
void check_request(const QueuePair& pair, Request& request, std::size_t ahead) {
  (pair.nic().efa() ? check_for_efa : check_for_mlx5)(pair, request, ahead);
  if (pair.qp_base.qp_type == IBV_QPT_RC) return;
  const AddressHandle& handle = state().handles.of(request.handle);
  insist(handle.pd == pair.domain, "a request has an address handle of another domain");
  request.route = handle.route;
}

void count_request(Device& device, const Request& request) {
  Counters& counters = device.counters;
  ++counters.requests;
  if ((request.flags & IBV_SEND_SIGNALED) != 0) ++counters.signalled;
  if (!request.sends()) {
    (request.reads() ? counters.read_bytes : counters.written_bytes) += request.length;
    counters.largest_transfer = std::max(counters.largest_transfer, request.length);
    return;
  }
  ++counters.sends;
  counters.sent_bytes += request.length;
  if (request.is_inline()) ++counters.inline_sends;
  const auto is_on_device = [&](const ibv_sge& part) {
    const auto found = device.regions.find(part.lkey);
    return found != device.regions.end() && found->second->device_memory != nullptr;
  };
  if (std::ranges::any_of(request.parts, is_on_device)) ++counters.device_memory_sends;
}

void enqueue(QueuePair& pair, Request request) {
  ibv_qp_attr& attributes = pair.attributes;
  if (pair.signals_all) request.flags |= IBV_SEND_SIGNALED;
  request.type = pair.qp_base.qp_type;
  request.source = pair.qp_base.qp_num;
  request.unsolicited = pair.unsolicited_writes;
  request.sequence = ++pair.posted;
  request.due = later_turn(pair);
  if (request.type == IBV_QPT_RC) {
    request.route = pair.route;
    request.target = attributes.dest_qp_num;
    request.mtu = bytes_of(attributes.path_mtu);
    request.psn = attributes.sq_psn;
    attributes.sq_psn = psn_after(request);
  } else if (pair.nic().efa()) {
    request.target &= UINT16_MAX;
  } else if (request.qkey >= 0x8000'0000) {
    request.qkey = attributes.qkey;
  }
  count_request(pair.nic(), request);
  ++pair.used;
  pair.requests.push_back(std::move(request));
  activate(pair);
}

Request request_of(const QueuePair& pair, const ibv_send_wr& work) {
  require(work.opcode <= IBV_WR_RDMA_READ && work.num_sge >= 0);
  Request request{.id = work.wr_id,
                  .opcode = work.opcode,
                  .flags = work.send_flags,
                  .immediate = work.imm_data};
  require(request.sends() || !pair.nic().efa());
  if (pair.qp_base.qp_type == IBV_QPT_RC) {
    request.remote_address = work.wr.rdma.remote_addr;
    request.remote_key = work.wr.rdma.rkey;
  } else {
    request.handle = work.wr.ud.ah;
    request.target = work.wr.ud.remote_qpn;
    request.qkey = work.wr.ud.remote_qkey;
  }
  require(pair.nic().efa() || std::cmp_less_equal(work.num_sge, pair.attributes.cap.max_send_sge),
          ENOMEM);
  for (const ibv_sge& part : std::span(work.sg_list, work.num_sge)) {
    if (request.is_inline()) {
      add_inline(request, reinterpret_cast<const void*>(part.addr), part.length);
    } else {
      add_part(request, part);
    }
  }
  return request;
}

int post_send(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** bad) {
  ibv_send_wr* next = first;
  const int error = enter("ibv_post_send", [&] {
    QueuePair& pair = state().pairs.of(qp);
    wait_for_lock(pair.builder, nested_batch);
    for (; next != nullptr; next = next->next) {
      Request request = request_of(pair, *next);
      check_request(pair, request, 0);
      enqueue(pair, std::move(request));
      if (next == first) ++pair.nic().counters.doorbells;
    }
    return 0;
  });
  if (error != 0) *bad = next;
  return error;
}

QueuePair& being_built(ibv_qp_ex* qp) {
  QueuePair& pair = state().pairs.of(qp);
  insist(pair.builder == std::this_thread::get_id(), "an ibv_wr call came outside a batch");
  return pair;
}

void start_batch(ibv_qp_ex* qp) {
  enter("ibv_wr_start", [&] {
    QueuePair& pair = state().pairs.of(qp);
    wait_for_lock(pair.builder, nested_batch);
    pair.builder = std::this_thread::get_id();
  });
}

List<Request> end_batch(QueuePair& pair) {
  pair.builder = {};
  return std::exchange(pair.batch, {});
}

void abort_batch(ibv_qp_ex* qp) {
  enter("ibv_wr_abort", [&] { end_batch(being_built(qp)); });
}

int complete_batch(ibv_qp_ex* qp) {
  bool ended = false;
  const int error = enter("ibv_wr_complete", [&] {
    ended = true;
    QueuePair& pair = being_built(qp);
    List<Request> batch = end_batch(pair);
    for (std::size_t i = 0; i < batch.size(); ++i) check_request(pair, batch[i], i);
    for (Request& request : batch) enqueue(pair, std::move(request));
    if (!batch.empty()) ++pair.nic().counters.doorbells;
    return 0;
  });
  if (!ended) abort_batch(qp);  // it failed on demand
  return error;
}

// The id and the flags count as they are now. Only a setter makes the request inline.
template <ibv_wr_opcode Opcode>
void build(ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address, __be32 immediate) {
  enter("ibv_wr_build", [&] {
    being_built(qp).batch.push_back({.id = qp->wr_id,
                                     .opcode = Opcode,
                                     .flags = qp->wr_flags & ~unsigned{IBV_SEND_INLINE},
                                     .immediate = immediate,
                                     .remote_address = address,
                                     .remote_key = key});
  });
}

template <ibv_wr_opcode Opcode>
void build_transfer(ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address) {
  build<Opcode>(qp, key, address, 0);
}

Request& last_built(ibv_qp_ex* qp) {
  List<Request>& batch = being_built(qp).batch;
  insist(!batch.empty(), "an ibv_wr_set call came before the call that names the operation");
  return batch.back();
}

Request& awaiting_data(ibv_qp_ex* qp) {
  Request& request = last_built(qp);
  insist(request.parts.empty() && !request.is_inline(), "a request was given its data twice");
  return request;
}

void set_parts(ibv_qp_ex* qp, std::size_t count, const ibv_sge* parts) {
  enter("ibv_wr_set_sge", [&] {
    Request& request = awaiting_data(qp);
    for (const ibv_sge& part : std::span(parts, count)) add_part(request, part);
  });
}

void set_inline(ibv_qp_ex* qp, std::size_t count, const ibv_data_buf* parts) {
  enter("ibv_wr_set_inline_data", [&] {
    Request& request = awaiting_data(qp);
    request.flags |= IBV_SEND_INLINE;
    for (const ibv_data_buf& part : std::span(parts, count)) {
      add_inline(request, part.addr, part.length);
    }
  });
}

void set_address(ibv_qp_ex* qp, ibv_ah* handle, std::uint32_t number, std::uint32_t qkey) {
  enter("ibv_wr_set_ud_addr", [&] {
    Request& request = last_built(qp);
    request.handle = handle;
    request.target = number;
    request.qkey = qkey;
  });
}

}  // namespace

void offer_posting(Context& context) { context.context.ops.post_send = post_send; }

// An operation that was not declared has no builder.
void offer_builders(QueuePair& pair, std::uint64_t operations) {
  const auto offer = [&](std::uint64_t operation, auto& place, auto builder) {
    if ((operations & operation) != 0) place = builder;
  };
  offer(IBV_QP_EX_WITH_SEND, pair.wr_send, [](ibv_qp_ex* qp) { build<IBV_WR_SEND>(qp, 0, 0, 0); });
  offer(IBV_QP_EX_WITH_SEND_WITH_IMM, pair.wr_send_imm,
        [](ibv_qp_ex* qp, __be32 immediate) { build<IBV_WR_SEND_WITH_IMM>(qp, 0, 0, immediate); });
  offer(IBV_QP_EX_WITH_RDMA_READ, pair.wr_rdma_read, build_transfer<IBV_WR_RDMA_READ>);
  offer(IBV_QP_EX_WITH_RDMA_WRITE, pair.wr_rdma_write, build_transfer<IBV_WR_RDMA_WRITE>);
  offer(IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM, pair.wr_rdma_write_imm,
        build<IBV_WR_RDMA_WRITE_WITH_IMM>);
  pair.wr_start = start_batch;
  pair.wr_complete = complete_batch;
  pair.wr_abort = abort_batch;
  pair.wr_set_ud_addr = set_address;
  pair.wr_set_sge_list = set_parts;
  pair.wr_set_sge = [](ibv_qp_ex* qp, std::uint32_t key, std::uint64_t start, std::uint32_t size) {
    const ibv_sge part{start, size, key};
    set_parts(qp, 1, &part);
  };
  pair.wr_set_inline_data_list = set_inline;
  pair.wr_set_inline_data = [](ibv_qp_ex* qp, void* data, std::size_t size) {
    const ibv_data_buf part{data, size};
    set_inline(qp, 1, &part);
  };
}

}  // namespace polyrail::test::rdma::model
