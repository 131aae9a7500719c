// Unreliable datagrams, and EFA's reliable ones, where every request goes its own way.
#include <algorithm>

#include "models/rdma/state.h"
#include "models/rdma/wire.h"

namespace polyrail::test::rdma::model {
namespace {

constexpr unsigned tries_until_timeout = 8;

void hear_nothing_on_efa(const QueuePair& pair, Request& request) {
  if (request.silences++ < tries_until_timeout) {
    return retry_after(request, pair.nic().spec.efa.timeout / tries_until_timeout);
  }
  const bool answered = pair.port->answered.contains(end_of(request.route));
  fail_on_efa(request, answered ? efa_error::stopped_answering : efa_error::never_answered);
}

std::uint64_t longest(const QueuePair& pair, const Request& request) {
  if (!pair.nic().efa()) return bytes_of(pair.port->spec.mtu);
  const EfaSpec& efa = pair.nic().spec.efa;
  return request.sends() ? efa.max_message : efa.max_rdma;
}

void note_order(QueuePair& pair, const Request& request) {
  if (request.sequence < pair.last_arrival) ++pair.nic().counters.overtaken;
  pair.last_arrival = std::max(pair.last_arrival, request.sequence);
}

void launch(QueuePair& pair, Request& request) {
  const PortState* const port = reach(request.route);
  if (port != nullptr && request.is_held()) return;
  inject_fault(request);
  if (request.decided) return;
  Pieces data;
  if (request.length > longest(pair, request)) return fail_on_efa(request, efa_error::too_long);
  if (!gather(pair, request, data)) return fail_on_efa(request, efa_error::bad_local_key);
  const bool reliable = request.type != IBV_QPT_UD;
  if (port == nullptr) {
    return reliable ? hear_nothing_on_efa(pair, request) : decide(request, IBV_WC_SUCCESS, false);
  }
  pair.port->answered.insert(port);
  arrive_datagram(request, data, *port);
  if (request.decided) {
    note_order(pair, request);
    request.due = later_turn(pair);
  } else if (pair.attributes.rnr_retry != for_ever &&
             request.refusals++ >= pair.attributes.rnr_retry) {
    fail_on_efa(request, efa_error::not_ready);
  } else {
    retry_after(request, std::chrono::microseconds(200 + draw(200)));
  }
}

bool is_acknowledged(const QueuePair& pair, Request& request) {
  if (!request.needs_answer) return true;
  if (reach(request.route) != nullptr) return !request.is_held();
  hear_nothing_on_efa(pair, request);
  return !request.needs_answer;
}

bool ends_pair(const QueuePair& pair, const Request& request) {
  if (!request.failed()) return false;
  if (!pair.nic().efa()) return true;
  return pair.nic().spec.efa.local_errors_end_queue_pair &&
         request.vendor_error >= efa_error::internal && request.vendor_error <= efa_error::too_long;
}

// 0 if the target takes the request.
std::uint32_t objection_to(const Request& request, const QueuePair* target) {
  if (target == nullptr) return efa_error::no_such_pair;
  const EfaSpec& efa = target->nic().spec.efa;
  if (target->attributes.qkey != request.qkey) return efa.wrong_qkey_error;
  if (request.sends()) return 0;
  if (!(request.reads() ? efa.read : efa.write)) return efa_error::feature_mismatch;
  if (request.has_immediate() && request.unsolicited != target->unsolicited_writes) {
    return efa_error::feature_mismatch;
  }
  return target->domain->peers.contains(request.route.source) ? 0U : efa_error::unknown_peer;
}

}  // namespace

void arrive_datagram(Request& request, const Pieces& data, const PortState& port) {
  QueuePair* const target = target_of(request, port);
  if (request.type == IBV_QPT_UD) {
    const bool passes = port.device->efa() || request.length <= bytes_of(port.spec.mtu);
    if (passes && target != nullptr && target->attributes.qkey == request.qkey) {
      land(request, data, *target);
    }
    return decide(request, IBV_WC_SUCCESS, false);
  }
  if (const std::uint32_t error = objection_to(request, target)) return fail_on_efa(request, error);
  switch (land(request, data, *target)) {
    case Landing::done:
      if (request.reads()) fetch(request, data, *target);
      return decide(request, IBV_WC_SUCCESS, true);
    case Landing::not_ready:
      return;
    case Landing::no_access:
      return fail_on_efa(request, efa_error::bad_address);
    case Landing::receive_too_short:
      return fail_on_efa(request, efa_error::receive_too_short);
    case Landing::bad_receive:
      return fail_on_efa(request, efa_error::bad_status);
  }
}

void advance_datagrams(QueuePair& pair) {
  const bool in_order = !pair.nic().efa();
  bool first = true;
  for (auto next = pair.requests.begin();
       next != pair.requests.end() && pair.state() == IBV_QPS_RTS;) {
    Request& request = *next;
    if (!request.decided) {
      if (is_due(request)) launch(pair, request);
    } else if ((first || !in_order) && is_due(request) && is_acknowledged(pair, request)) {
      const bool ends = ends_pair(pair, request);
      finish(pair, request);
      next = pair.requests.erase(next);
      if (ends) stop(pair);
      continue;
    }
    if (in_order && (!request.decided || request.failed())) return;
    first = false;
    ++next;
  }
}

}  // namespace polyrail::test::rdma::model
