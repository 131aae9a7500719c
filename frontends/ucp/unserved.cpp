// The calls that polyrail does not serve. Each must be defined, or it would reach UCX with one of
// our handles. Those that take a handle which we never give out have nothing to do.
#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdint>

#include "errors.h"
#include "newer.h"

using namespace polyrail::ucp;

namespace {

ucs_status_t refuse_listener(const char* call) noexcept {
  return complain(UCS_ERR_UNSUPPORTED, call,
                  "polyrail connects by a worker's address, and has no listeners");
}

ucs_status_t refuse_stream(const char* call) noexcept {
  return complain(UCS_ERR_UNSUPPORTED, call, "polyrail carries messages, and no streams of bytes");
}

ucs_status_t refuse_device(const char* call) noexcept {
  return complain(UCS_ERR_UNSUPPORTED, call, "polyrail takes no operations from a GPU's kernels");
}

}  // namespace

// NOLINTBEGIN(readability-named-parameter)
ucs_status_t ucp_listener_create(ucp_worker_h, const ucp_listener_params_t*, ucp_listener_h*) {
  return refuse_listener(__func__);
}

void ucp_listener_destroy(ucp_listener_h) {}

ucs_status_t ucp_listener_query(ucp_listener_h, ucp_listener_attr_t*) {
  return refuse_listener(__func__);
}

ucs_status_t ucp_listener_reject(ucp_listener_h, ucp_conn_request_h) {
  return refuse_listener(__func__);
}

ucs_status_t ucp_conn_request_query(ucp_conn_request_h, ucp_conn_request_attr_t*) {
  return refuse_listener(__func__);
}

ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h, const void*, std::size_t, ucp_datatype_t,
                                    ucp_send_callback_t, unsigned) {
  return pointer_of(refuse_stream(__func__));
}

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h, const void*, std::size_t,
                                     const ucp_request_param_t*) {
  return pointer_of(refuse_stream(__func__));
}

ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h, void*, std::size_t, ucp_datatype_t,
                                    ucp_stream_recv_callback_t, std::size_t*, unsigned) {
  return pointer_of(refuse_stream(__func__));
}

ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h, void*, std::size_t, std::size_t*,
                                     const ucp_request_param_t*) {
  return pointer_of(refuse_stream(__func__));
}

ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h, std::size_t*) {
  return pointer_of(refuse_stream(__func__));
}

ucs_status_t ucp_stream_recv_request_test(void*, std::size_t*) { return refuse_stream(__func__); }

void ucp_stream_data_release(ucp_ep_h, void*) {}

ssize_t ucp_stream_worker_poll(ucp_worker_h, ucp_stream_poll_ep_t*, std::size_t, unsigned) {
  return refuse_stream(__func__);
}

ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h, const ucp_ep_evaluate_perf_param_t*,
                                  ucp_ep_evaluate_perf_attr_t*) {
  return complain(UCS_ERR_UNSUPPORTED, __func__, "polyrail makes no estimate of a transfer's time");
}

// UCX gives none either.
void* ucp_request_alloc(ucp_worker_h) { return nullptr; }

namespace polyrail::ucp::newer {

ucs_status_t local_list_create(const void*, void*) {
  return refuse_device("ucp_device_local_mem_list_create");
}

ucs_status_t remote_list_create(const void*, void*) {
  return refuse_device("ucp_device_remote_mem_list_create");
}

void list_release(void*) {}

std::uint32_t list_length(const void*) { return 0; }

ucs_status_t counter_init(ucp_worker_h, const void*, void*) {
  return refuse_device("ucp_device_counter_init");
}

std::uint64_t counter_read(ucp_worker_h, const void*, void*) { return 0; }

}  // namespace polyrail::ucp::newer
// NOLINTEND(readability-named-parameter)
