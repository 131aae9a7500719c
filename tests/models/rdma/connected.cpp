// Reliable connections: in order, with retries, and ended by the first error.
#include <algorithm>

#include "models/rdma/state.h"
#include "models/rdma/wire.h"

namespace polyrail::test::rdma::model {
namespace {

std::chrono::microseconds not_ready_time(unsigned code) {
  if (code == 0) code = 32;
  return std::chrono::microseconds(code == 1 ? 10 : (code % 2 == 0 ? 10U : 15U) << (code / 2));
}

void hear_nothing(const QueuePair& pair, Request& request) {
  const ibv_qp_attr& attributes = pair.attributes;
  if (attributes.timeout == 0) return retry_after(request, std::chrono::milliseconds(10));
  if (request.silences++ > attributes.retry_cnt)
    return decide(request, IBV_WC_RETRY_EXC_ERR, false);
  retry_after(request, std::chrono::nanoseconds(std::int64_t{4096} << attributes.timeout));
}

void refuse(Request& request, QueuePair& target, ibv_wc_status status, ibv_event_type event) {
  raise_event(*target.owner, event, &target);
  stop(target);
  decide(request, status, true);
}

// `reads` of the pair's earlier reads are still open.
void attempt(QueuePair& pair, Request& request, unsigned reads) {
  const PortState* const port = reach(request.route);
  if (port != nullptr && request.is_held()) return;
  inject_fault(request);
  if (request.decided) return;
  Pieces data;
  if (request.length > pair.nic().spec.max_message)
    return decide(request, IBV_WC_LOC_LEN_ERR, false);
  if (!gather(pair, request, data)) return decide(request, IBV_WC_LOC_PROT_ERR, false);
  if (port == nullptr) return hear_nothing(pair, request);
  QueuePair* const target = target_of(request, *port);
  if (target != nullptr && request.reads() && request.psn == target->attributes.rq_psn &&
      reads >= target->attributes.max_dest_rd_atomic) {
    return refuse(request, *target, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
  }
  const unsigned refusals = request.refusals;
  arrive_connected(request, data, *port);
  if (request.decided) {
    request.due = later_turn(pair);
  } else if (request.refusals == refusals) {
    hear_nothing(pair, request);
  } else if (pair.attributes.rnr_retry != for_ever && refusals >= pair.attributes.rnr_retry) {
    decide(request, IBV_WC_RNR_RETRY_EXC_ERR, false);
  }
}

// A read takes its bytes as late as this, when later requests may long have landed.
bool is_answered(QueuePair& pair, Request& request) {
  if (!request.needs_answer) return true;
  const PortState* const port = request.answer_strays ? nullptr : reach(request.route);
  if (port != nullptr && request.is_held()) return false;
  const bool fetches = request.reads() && !request.failed();
  QueuePair* const target = port != nullptr ? target_of(request, *port) : nullptr;
  if (port == nullptr || (fetches && target == nullptr)) {
    hear_nothing(pair, request);
    return !request.needs_answer;
  }
  if (!fetches) return true;
  Pieces into;
  if (!gather(pair, request, into)) {
    decide(request, IBV_WC_LOC_PROT_ERR, false);
  } else if (!fetch(request, into, *target)) {
    refuse(request, *target, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
  }
  return true;
}

}  // namespace

std::uint32_t psn_after(const Request& request) {
  const std::uint64_t packets = (request.length + request.mtu - 1) / request.mtu;
  return (request.psn + std::max<std::uint64_t>(packets, 1)) & psn_mask;
}

// The responder goes by the sequence number alone, and answers the peer that it was given.
void arrive_connected(Request& request, const Pieces& data, const PortState& port) {
  QueuePair* const target = target_of(request, port);
  if (target == nullptr || target->attributes.rq_psn != request.psn) return;
  const std::uint64_t packet = std::min<std::uint64_t>(request.length, request.mtu);
  if (packet > bytes_of(std::min(port.spec.mtu, request.route.from->spec.mtu))) return;
  request.answer_strays = target->attributes.dest_qp_num != request.source ||
                          end_of(target->route) != request.route.from;
  const std::uint32_t their_mtu = bytes_of(target->attributes.path_mtu);
  if (their_mtu != request.mtu && request.length > std::min(their_mtu, request.mtu)) {
    return refuse(request, *target, IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR);
  }
  switch (land(request, data, *target)) {
    case Landing::done:
      target->attributes.rq_psn = psn_after(request);
      return decide(request, IBV_WC_SUCCESS, true);
    case Landing::not_ready:
      ++request.refusals;
      request.silences = 0;
      return retry_after(request, not_ready_time(target->attributes.min_rnr_timer));
    case Landing::no_access:
      return refuse(request, *target, IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR);
    case Landing::receive_too_short:
      return decide(request, IBV_WC_REM_INV_REQ_ERR, true);
    case Landing::bad_receive:
      return decide(request, IBV_WC_REM_OP_ERR, true);
  }
}

void advance_connected(QueuePair& pair) {
  Fifo<Request>& requests = pair.requests;
  while (!requests.empty() && requests.front().decided && is_due(requests.front()) &&
         is_answered(pair, requests.front())) {
    const bool failed = requests.front().failed();
    finish(pair, requests.front());
    requests.pop_front();
    if (failed) return stop(pair);
  }
  unsigned reads = 0;
  for (Request& request : requests) {
    if (!request.decided) {
      if (reads != 0 && (request.flags & IBV_SEND_FENCE) != 0) return;
      if (request.reads() && reads >= pair.attributes.max_rd_atomic) return;
      if (pair.state() != IBV_QPS_RTS || !is_due(request)) return;
      attempt(pair, request, reads);
    }
    if (!request.decided || request.failed()) return;
    if (request.reads()) ++reads;
  }
}

}  // namespace polyrail::test::rdma::model
