// The calls that send, receive and probe for tagged messages.
#include <ucp/api/ucp.h>

#include "datatype.h"
#include "ep.h"
#include "inflow.h"
#include "outflow.h"

using namespace polyrail;
using namespace polyrail::ucp;

namespace {

[[gnu::noinline]] ucs_status_ptr_t send_by_flow(ucp_ep& ep, Kind kind, const Described& described,
                                                Tag tag, Level level,
                                                const ucp_request_param_t& param) {
  return start_flow(ep, kind, param, [&](ucp::Request& request) {
    (new Outflow(request, described))->start(tag, level);
  });
}

template <Level level>
[[gnu::always_inline]] inline ucs_status_ptr_t send_tagged(ucp_ep& ep, const void* buffer,
                                                           std::size_t count, ucp_tag_t tag,
                                                           const ucp_request_param_t& param) {
  constexpr Kind kind = level == Level::matched ? Kind::sync_send : Kind::send;
  const Turn turn(ep.worker);
  return guarded("ucp_tag_send_nbx", [&] {
    if (const ucs_status_t refusal = refusal_of(ep, param); refusal != UCS_OK)
      return pointer_of(refusal);
    const ucp_datatype_t datatype = datatype_of(param);
    const ConstBytes bytes = contiguous_bytes(buffer, count, datatype);
    if (!is_contiguous(datatype) || bytes.size() > long_fragment) [[unlikely]]
      return send_by_flow(ep, kind, {buffer, count, param}, tag, level, param);
    return start_one(
        ep, kind, param, [&ep, tag, bytes, memory = memory_kind_of(param)](void* context) {
          return ep.worker.endpoint.send(
              ep.peer, tag, bytes,
              {.context = context, .level = level, .silent_at_once = true, .memory = memory});
        });
  });
}

[[gnu::noinline]] void receive_the_rest(ucp::Request& request, const Completion& first) noexcept {
  make_flow(request, [&] {
    (new Inflow(request, Described({first.buffer, request.info.length})))->resume(first);
  });
}

void on_received(Task& task, const Completion& completion) noexcept {
  auto& request = static_cast<ucp::Request&>(task);
  const Status status = completion.status;
  if (completion.has_data && (status == Status::ok || status == Status::truncated)) [[unlikely]]
    return receive_the_rest(request, completion);
  request.info.sender_tag = completion.tag;
  request.info.length = completion.message_bytes;
  complete(request, status == Status::ok ? UCS_OK : ucs_status_of(status));
}

// Open MPI reads a blocking receive's outcome from its request alone, so every failure goes there.
[[gnu::always_inline]] inline ucs_status_ptr_t receive_tagged(ucp_worker& worker, void* buffer,
                                                              std::size_t count,
                                                              const Source& source,
                                                              const ucp_request_param_t& param) {
  const Turn turn(worker);
  return guarded("ucp_tag_recv_nbx", [&] {
    ucp::Request& request = worker.requests.make(param, on_received, worker, Kind::receive);
    const ucp_datatype_t datatype = datatype_of(param);
    if (has(param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) [[unlikely]] {
      complete(request, UCS_ERR_NO_RESOURCE);
    } else if (!is_contiguous(datatype)) [[unlikely]] {
      make_flow(request, [&] { (new Inflow(request, {buffer, count, param}))->start(source); });
    } else {
      const Bytes bytes = contiguous_bytes(buffer, count, datatype);
      request.info.length = bytes.size();
      worker.receives.submit(request, [&request, source, bytes, memory = memory_kind_of(param)] {
        Endpoint& endpoint = request.worker->endpoint;
        const ReceiveOptions options{
            .context = static_cast<Task*>(&request), .ignore = source.ignore, .memory = memory};
        return source.claim != Claim::none ? endpoint.receive(source.claim, bytes, options)
                                           : endpoint.receive(any_peer, source.tag, bytes, options);
      });
    }
    return hand_out(request, param);
  });
}

}  // namespace

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void* buffer, std::size_t count, ucp_tag_t tag,
                                  const ucp_request_param_t* param) {
  return send_tagged<Level::reusable>(*ep, buffer, count, tag, *param);
}

ucs_status_ptr_t ucp_tag_send_sync_nbx(ucp_ep_h ep, const void* buffer, std::size_t count,
                                       ucp_tag_t tag, const ucp_request_param_t* param) {
  return send_tagged<Level::matched>(*ep, buffer, count, tag, *param);
}

ucs_status_ptr_t ucp_tag_recv_nbx(ucp_worker_h worker, void* buffer, std::size_t count,
                                  ucp_tag_t tag, ucp_tag_t tag_mask,
                                  const ucp_request_param_t* param) {
  return receive_tagged(*worker, buffer, count, {.tag = tag, .ignore = ~tag_mask}, *param);
}

// The handle of a message is its claim. One that was not removed only has to be other than null.
ucp_tag_message_h ucp_tag_probe_nb(ucp_worker_h worker, ucp_tag_t tag, ucp_tag_t tag_mask,
                                   int remove, ucp_tag_recv_info_t* info) {
  const Turn turn(*worker);
  const Message message =
      worker->endpoint.peek(any_peer, tag, {.ignore = ~tag_mask, .claim = remove != 0});
  if (!message) return nullptr;
  info->sender_tag = message.tag;
  info->length = message.has_data ? Series(message.data).bytes() : message.bytes;
  return reinterpret_cast<ucp_tag_message_h>(
      remove != 0 ? static_cast<std::uintptr_t>(message.claim) : UINTPTR_MAX);
}

ucs_status_ptr_t ucp_tag_msg_recv_nbx(ucp_worker_h worker, void* buffer, std::size_t count,
                                      ucp_tag_message_h message, const ucp_request_param_t* param) {
  return receive_tagged(*worker, buffer, count,
                        {.claim = Claim{reinterpret_cast<std::uintptr_t>(message)}}, *param);
}
