// The calls that send, receive and probe for tagged messages.
#include <ucp/api/ucp.h>

#include <type_traits>

#include "datatype.h"
#include "ep.h"
#include "inflow.h"
#include "mending/late_cancel.h"
#include "outflow.h"

using namespace polyrail;
using namespace polyrail::ucp;

namespace {

constexpr Kind kind_of(Level level) noexcept {
  return level == Level::matched ? Kind::sync_send : Kind::send;
}

[[gnu::noinline]] ucs_status_ptr_t send_by_flow(ucp_ep& ep, const void* buffer, std::size_t count,
                                                ucp_tag_t tag, const ucp_request_param_t& param,
                                                Level level) {
  return start_flow(ep, kind_of(level), param, [&](ucp::Request& request) {
    (new Outflow(request, {buffer, count, param}))->start(tag, level);
  });
}

template <Level Wanted>
ucs_status_ptr_t send_tagged(ucp_ep* ep, const void* buffer, std::size_t count, ucp_tag_t tag,
                             const ucp_request_param_t* param) noexcept {
  return guarded("ucp_tag_send_nbx", [&] {
    if (const ucs_status_t refusal = refusal_of(*ep, *param); refusal != UCS_OK) [[unlikely]]
      return pointer_of(refusal);
    const ucp_datatype_t datatype = datatype_of(*param);
    const ConstBytes bytes = contiguous_bytes(buffer, count, datatype);
    if (!is_contiguous(datatype) || bytes.size() > long_fragment) [[unlikely]]
      return send_by_flow(*ep, buffer, count, tag, *param, Wanted);
    return start_one(
        *ep, is_eager(Wanted, bytes.size()) ? Kind::eager_send : kind_of(Wanted), *param,
        [ep, tag, bytes, memory = memory_kind_of(*param)](void* context) {
          return ep->worker.endpoint.send(
              ep->peer, tag, bytes,
              {.context = context, .level = Wanted, .silent_at_once = true, .memory = memory});
        });
  });
}

[[gnu::noinline]] void end_unusually(ucp::Request& request, const Completion& completion) noexcept {
  const Status status = completion.status;
  if (completion.has_data && (status == Status::ok || status == Status::truncated)) {
    return make_flow(request, [&] {
      // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): make_flow() handles it
      (new Inflow(request, Described({completion.buffer, request.info.length})))
          ->resume(completion);
    });
  }
  request.info = {.sender_tag = completion.tag, .length = completion.message_bytes};
  complete(request, ucs_status_of(status));
}

[[gnu::flatten]] void on_received(Task& task, const Completion& completion) noexcept {
  auto& request = static_cast<ucp::Request&>(task);
  if (completion.status != Status::ok || completion.has_data) [[unlikely]]
    return end_unusually(request, completion);
  request.info = {.sender_tag = completion.tag, .length = completion.message_bytes};
  complete_as<Kind::receive>(request, UCS_OK);
}

// This spares the caller a call of progress, in which a FIN that waits for the reply would leave.
// MPICH 5 hangs if the callback of a receive from any source runs within the call.
[[gnu::noinline]] ucs_status_ptr_t end_at_once(ucp::Request& request,
                                               const ucp_request_param_t& param) noexcept {
  request.worker->has_probed = false;
  if (request.id != 0 && !has(param, UCP_OP_ATTR_FIELD_CALLBACK))
    request.worker->dispatcher.take(request);
  if (has(param, UCP_OP_ATTR_FIELD_RECV_INFO))
    ucp_tag_recv_request_test(request.handle(), param.recv_info.tag_info);
  return hand_out(request, param);
}

// These two say which message a receive is for.
struct ByTag {
  [[nodiscard]] Source source() const noexcept { return {.tag = tag, .ignore = ignore}; }

  ucp_tag_t tag;
  ucp_tag_t ignore;
};

struct ByClaim {
  [[nodiscard]] Source source() const noexcept { return {.claim = claim}; }

  Claim claim;
};

// Open MPI reads a blocking receive's outcome from its request alone, so every failure goes there.
template <typename Choice>
[[gnu::noinline]] ucs_status_ptr_t receive_by_flow(ucp_worker& worker, void* buffer,
                                                   std::size_t count, Choice choice,
                                                   const ucp_request_param_t& param) {
  ucp::Request& request = worker.requests.make(param, on_received, worker, Kind::receive);
  request.is_any_source = ignores_source(choice.source().ignore);
  if (has(param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) {
    complete(request, UCS_ERR_NO_RESOURCE);
  } else {
    make_flow(request,
              [&] { (new Inflow(request, {buffer, count, param}))->start(choice.source()); });
  }
  return hand_out(request, param);
}

template <typename Choice>
ucs_status_ptr_t receive_tagged(ucp_worker* worker, void* buffer, std::size_t count, Choice choice,
                                const ucp_request_param_t* param) noexcept {
  return guarded("ucp_tag_recv_nbx", [&] {
    const ucp_datatype_t datatype = datatype_of(*param);
    if (!is_contiguous(datatype) || has(*param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) [[unlikely]]
      return receive_by_flow(*worker, buffer, count, choice, *param);
    const Bytes bytes = contiguous_bytes(buffer, count, datatype);
    const MemoryKind memory = memory_kind_of(*param);
    ucp::Request& request = worker->requests.make(*param, on_received, *worker, Kind::receive);
    request.info.length = bytes.size();
    request.is_any_source = ignores_source(choice.source().ignore);
    worker->receives.submit(request, [worker, task = static_cast<Task*>(&request), choice, bytes,
                                      memory] {
      if constexpr (std::is_same_v<Choice, ByClaim>) {
        return worker->endpoint.receive(choice.claim, bytes, {.context = task, .memory = memory});
      } else {
        return worker->endpoint.receive(
            any_peer, choice.tag, bytes,
            {.context = task, .ignore = choice.ignore, .memory = memory});
      }
    });
    if (worker->has_probed) [[unlikely]]
      return end_at_once(request, *param);
    attach_callback(request, *param);
    return request.handle();
  });
}

}  // namespace

[[gnu::flatten]] ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void* buffer,
                                                   std::size_t count, ucp_tag_t tag,
                                                   const ucp_request_param_t* param) {
  return in_turn<send_tagged<Level::reusable>>(ep, buffer, count, tag, param);
}

ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void* buffer, std::size_t count,
                                       ucp_tag_t tag, const ucp_request_param_t* param) {
  return in_turn<send_tagged<Level::matched>>(ep, buffer, count, tag, param);
}

[[gnu::flatten]] ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void* buffer,
                                                   std::size_t count, ucp_tag_t tag,
                                                   ucp_tag_t tag_mask,
                                                   const ucp_request_param_t* param) {
  return in_turn<receive_tagged<ByTag>>(worker, buffer, count,
                                        ByTag{.tag = tag, .ignore = ~tag_mask}, param);
}

// The handle of a message is its claim. One that was not removed only has to be other than null.
// As under UCX, a probe makes no progress. If it did, MPICH's would pass over a message in its own
// shared memory, which its next receive from any source then takes in place of ours.
ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                   int remove, ucp_tag_recv_info_t* info) {
  const Turn turn(*worker);
  const Message message = worker->endpoint.peek(
      any_peer, tag, {.ignore = ~tag_mask, .claim = remove != 0, .stored_only = true});
  if (!message) {
    if (worker->dispatcher.given_up() == Status::ok) return nullptr;
    // A probe has no way to fail, so it finds an empty message, whose receive does.
    info->sender_tag = tag & tag_mask;
    info->length = 0;
    return reinterpret_cast<ucp_tag_message_h>(UINTPTR_MAX);
  }
  worker->has_probed = true;
  info->sender_tag = message.tag;
  info->length = message.has_data ? Series(message.data).bytes() : message.bytes;
  return reinterpret_cast<ucp_tag_message_h>(
      remove != 0 ? static_cast<std::uintptr_t>(message.claim) : UINTPTR_MAX);
}

ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void* buffer, std::size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t* param) {
  return in_turn<receive_tagged<ByClaim>>(
      worker, buffer, count, ByClaim{Claim{reinterpret_cast<std::uintptr_t>(message)}}, param);
}
