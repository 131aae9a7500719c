// The calls that make, describe and close a UCP endpoint.
#include "ep.h"

#include <cstdio>
#include <cstring>

#include "envelope.h"
#include "fields.h"
#include "flush.h"
#include "newer.h"

using namespace polyrail;
using namespace polyrail::ucp;

namespace polyrail::ucp {

void end_request(Request& request, ucs_status_t status) noexcept {
  if (is_flushed(request.kind)) note_end_of_transfer(request, status);
  leave<UnderWay>(request);
  complete(request, status);
}

void on_request_end(Task& task, const Completion& completion) noexcept {
  end_request(static_cast<Request&>(task),
              completion.status == Status::ok ? UCS_OK : ucs_status_of(completion.status));
}

}  // namespace polyrail::ucp

namespace {

void adjust(ucp_ep& ep, const ucp_ep_params_t& params) {
  if (has(params, UCP_EP_PARAM_FIELD_ERR_HANDLER)) ep.handler = params.err_handler;
  // As under UCX, this also takes the place of the handler's argument.
  if (has(params, UCP_EP_PARAM_FIELD_USER_DATA)) ep.handler.arg = params.user_data;
  if (has(params, UCP_EP_PARAM_FIELD_NAME) && params.name != nullptr) ep.name = params.name;
}

}  // namespace

ucp_ep::ucp_ep(ucp_worker& owner, Peer to) noexcept
    : Task([](Task& task, const Completion&) noexcept {
        auto& ep = static_cast<ucp_ep&>(task);
        ep.handler.cb(ep.handler.arg, &ep, ep.failure);
      }),
      worker(owner),
      peer(to),
      message_backlog(owner.dispatcher, owner.blocked),
      transfer_backlog(owner.dispatcher, owner.blocked),
      head_backlog(owner.dispatcher, owner.blocked) {}

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t* params, ucp_ep_h* ep_p) {
  if (has(*params, UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_CONN_REQUEST)) {
    return complain(UCS_ERR_UNSUPPORTED, __func__,
                    "polyrail connects by a worker's address, and not by a socket's");
  }
  if (!has(*params, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS))
    return complain(UCS_ERR_INVALID_PARAM, __func__, "the parameters name no address");
  const Turn turn(*worker);
  return guarded(__func__, [&] {
    ucp_ep& ep =
        worker->peers.connect(Address::from_bytes(unseal(Contents::address, params->address)));
    adjust(ep, *params);
    *ep_p = &ep;
    return UCS_OK;
  });
}

ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t* params) {
  const Turn turn(ep->worker);
  return pointer_of(guarded(__func__, [&] {
    if (has(*params, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_SOCK_ADDR |
                         UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE))
      throw Error(Status::invalid_argument, "an endpoint keeps its peer and its mode of errors");
    adjust(*ep, *params);
    return UCS_OK;
  }));
}

ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t* param) {
  ucp_worker& worker = ep->worker;
  const Turn turn(worker);
  if (ep->closing != nullptr)
    return pointer_of(complain(UCS_ERR_NOT_CONNECTED, __func__, "the endpoint is closing already"));
  return guarded(__func__, [&] {
    const bool by_force = has_flag(*param, UCP_EP_CLOSE_FLAG_FORCE);
    ucp::Request& request =
        worker.requests.make(*param, by_force ? on_request_end : on_flushed, worker, Kind::control);
    worker.peers.close(*ep, request, by_force);
    return hand_out(request, *param);
  });
}

ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t* attr) {
  if (has(*attr, UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR))
    return complain(UCS_ERR_NOT_CONNECTED, __func__, "the endpoint has no socket address");
  if (has(*attr, UCP_EP_ATTR_FIELD_NAME)) copy_text(attr->name, ep->name);
  auto& later = *reinterpret_cast<newer::EpAttributes*>(attr);
  if (has(*attr, newer::ep_user_data)) later.user_data = ep->handler.arg;
  if (has(*attr, newer::ep_transports) && later.transport_count != 0) {
    // Which links carry an endpoint's bytes changes from one moment to the next.
    const newer::Transport transport{.transport_name = "polyrail", .device_name = "any"};
    std::memcpy(later.transports, &transport, std::min(later.transport_size, sizeof transport));
    later.transport_count = 1;
  }
  return UCS_OK;
}

void ucp_ep_print_info(ucp_ep_h ep, FILE* stream) {
  std::fprintf(stream, "# UCP endpoint '%s' on polyrail, to peer %u\n", ep->name.c_str(),
               ep->peer.index);
}
