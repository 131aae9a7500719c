// What a request does at its target, on any kind of queue pair.
#include <algorithm>
#include <utility>

#include "models/rdma/state.h"
#include "models/rdma/wire.h"

namespace polyrail::test::rdma::model {
namespace {

using RouteHeader = std::array<std::byte, 40>;

// RoCE v2 over IPv4 puts its 20 bytes at the end. Without a global route, and on EFA, it is junk.
RouteHeader header_of(const Route& route) {
  RouteHeader header{};
  header.fill(std::byte{0xa5});
  const auto put = [&](std::size_t at, const GidBytes& gid, std::size_t from) {
    std::ranges::copy(std::as_bytes(std::span(gid)).subspan(from), header.begin() + at);
  };
  if (route.kind == Gid::v2_ipv4) {
    header[20] = std::byte{0x45};
    put(32, route.source, 12);
    put(36, route.target, 12);
  } else if (route.global && !route.from->device->efa()) {
    header[0] = std::byte{0x60};
    put(8, route.source, 0);
    put(24, route.target, 0);
  }
  return header;
}

std::uint16_t name_sender(const Request& request, QueuePair& target) {
  if (!target.nic().efa()) {
    return target.nic().spec.fabric == Fabric::infiniband ? request.route.from->place : 0;
  }
  const auto found = target.domain->peers.find(request.route.source);
  if (found != target.domain->peers.end()) {
    KnownPeer& peer = found->second;
    if (peer.receives_before_known == 0) return peer.number;
    --peer.receives_before_known;
  }
  ++target.nic().counters.unknown_senders;
  return unknown_sender;
}

void report_arrival(const Request& request, QueuePair& target, const Receive* receive,
                    std::size_t length) {
  const bool efa = target.nic().efa();
  Completion completion{.pair = &target,
                        .of_receive = true,
                        .slots = receive != nullptr ? 1U : 0U,
                        .source = request.route.source};
  ibv_wc& seen = completion.seen;
  seen.wr_id = receive != nullptr ? receive->id : 0;
  seen.opcode = request.sends() ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM;
  seen.byte_len = static_cast<std::uint32_t>(length);
  seen.qp_num = target.qp_base.qp_num;
  seen.src_qp = request.source;
  seen.slid = name_sender(request, target);
  seen.imm_data = request.immediate;
  if (request.has_immediate()) seen.wc_flags |= IBV_WC_WITH_IMM;
  if (request.type == IBV_QPT_UD && request.route.global && !efa) seen.wc_flags |= IBV_WC_GRH;
  garble(completion, efa);
  complete(*target.receive_queue, completion, (request.flags & IBV_SEND_SOLICITED) != 0);
}

Receive take_receive(QueuePair& target) {
  Fifo<Receive>& posted = target.inbox().posted;
  Receive receive = std::move(posted.front());
  posted.pop_front();
  if (target.shared != nullptr && posted.size() < target.shared->limit) {
    target.shared->limit = 0;
    raise_event(*target.owner, IBV_EVENT_SRQ_LIMIT_REACHED, target.shared);
  }
  return receive;
}

Landing land_send(const Request& request, Pieces data, QueuePair& target) {
  const Receive receive = take_receive(target);
  RouteHeader header{};
  std::size_t length = request.length;
  if (request.type == IBV_QPT_UD) {
    header = header_of(request.route);
    data.insert(data.begin(), header);
    length += header.size();
  }
  // The device looks only at the buffers that the message needs.
  const Domain& domain =
      target.shared != nullptr ? *static_cast<Domain*>(target.shared->pd) : *target.domain;
  Pieces room;
  std::size_t left = length;
  bool sound = !std::exchange(target.port->fails_receive, false);
  for (ibv_sge part : receive.parts) {
    part.length = static_cast<std::uint32_t>(std::min<std::size_t>(part.length, left));
    left -= part.length;
    sound = sound && resolve(domain, part, IBV_ACCESS_LOCAL_WRITE, room);
  }
  if (sound && left == 0) {
    copy_pieces(room, data);
    report_arrival(request, target, &receive, length);
    return Landing::done;
  }
  fail_receive(target, receive.id, sound ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR);
  if (!target.nic().efa() || target.nic().spec.efa.local_errors_end_queue_pair) stop(target);
  return sound ? Landing::receive_too_short : Landing::bad_receive;
}

bool resolve_remote(const Request& request, const QueuePair& target, Pieces& pieces) {
  const unsigned access = request.reads() ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  if (request.type == IBV_QPT_RC && !only(access, target.attributes.qp_access_flags)) return false;
  const ibv_sge range{request.remote_address, static_cast<std::uint32_t>(request.length),
                      request.remote_key};
  return resolve(*target.domain, range, access, pieces);
}

}  // namespace

bool gather(const QueuePair& pair, Request& request, Pieces& pieces) {
  if (request.is_inline()) pieces.emplace_back(request.bytes);
  return resolve(*pair.domain, request.parts, request.reads() ? IBV_ACCESS_LOCAL_WRITE : 0, pieces);
}

QueuePair* target_of(const Request& request, const PortState& port) {
  const auto found = port.device->pairs.find(request.target);
  if (found == port.device->pairs.end()) return nullptr;
  QueuePair* const pair = found->second;
  const bool fits = pair->port == &port && pair->qp_base.qp_type == request.type;
  return fits && pair->can_receive() ? pair : nullptr;
}

Landing land(const Request& request, const Pieces& data, QueuePair& target) {
  const bool consumes = request.sends() || (request.has_immediate() && !target.unsolicited_writes);
  if (consumes && target.inbox().posted.empty()) {
    ++request.route.from->device->counters.not_ready;
    return Landing::not_ready;
  }
  if (request.sends()) return land_send(request, data, target);
  Pieces remote;
  if (!resolve_remote(request, target, remote)) return Landing::no_access;
  if (request.reads()) return Landing::done;
  copy_pieces(remote, data);
  if (consumes) {
    const Receive receive = take_receive(target);
    report_arrival(request, target, &receive, request.length);
  } else if (request.has_immediate()) {
    report_arrival(request, target, nullptr, request.length);
  }
  return Landing::done;
}

bool fetch(const Request& request, const Pieces& into, const QueuePair& target) {
  Pieces remote;
  if (!resolve_remote(request, target, remote)) return false;
  copy_pieces(into, remote);
  return true;
}

void fail_receive(QueuePair& pair, std::uint64_t id, ibv_wc_status status) {
  Completion completion{.pair = &pair, .of_receive = true};
  ibv_wc& seen = completion.seen;
  seen.wr_id = id;
  seen.status = status;
  seen.opcode = IBV_WC_RECV;
  seen.qp_num = pair.qp_base.qp_num;
  seen.vendor_err = status == IBV_WC_WR_FLUSH_ERR  ? efa_error::flushed
                    : status == IBV_WC_LOC_LEN_ERR ? efa_error::too_long
                                                   : efa_error::bad_local_key;
  garble(completion, pair.nic().efa());
  complete(*pair.receive_queue, completion);
}

void garble(Completion& completion, bool efa) {
  ibv_wc& seen = completion.seen;
  const bool failed = seen.status != IBV_WC_SUCCESS;
  if (failed && !efa) {
    seen.opcode = completion.of_receive ? IBV_WC_SEND : IBV_WC_RECV;
    seen.wc_flags = draw(16);
    seen.vendor_err = 0x80 + draw(0x80);
  }
  if (failed || (seen.wc_flags & IBV_WC_WITH_IMM) == 0) seen.imm_data = draw(UINT32_MAX);
  if (!failed && (completion.of_receive || seen.opcode == IBV_WC_RDMA_READ)) return;
  seen.byte_len = draw(UINT32_MAX);
  seen.src_qp = draw(UINT16_MAX);
  seen.slid = static_cast<std::uint16_t>(draw(UINT16_MAX));
}

}  // namespace polyrail::test::rdma::model
