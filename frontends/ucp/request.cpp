// The life of a request, and the calls that test, cancel and free one.
#include "request.h"

#include <thread>

#include "errors.h"
#include "flow.h"
#include "worker.h"

namespace polyrail::ucp {
namespace {

constexpr std::size_t requests_in_slab = 128;

// The older callbacks lack the last argument, and ignore it, as they do under UCX.
void call_back(Kind kind, void (*callback)(), void* handle, ucs_status_t status,
               const ucp_tag_recv_info_t& info, void* user_data) noexcept {
  if (kind == Kind::receive) {
    reinterpret_cast<ucp_tag_recv_nbx_callback_t>(callback)(handle, status, &info, user_data);
  } else if (kind == Kind::payload) {
    reinterpret_cast<ucp_am_recv_data_nbx_callback_t>(callback)(handle, status, info.length,
                                                                user_data);
  } else {
    reinterpret_cast<ucp_send_nbx_callback_t>(callback)(handle, status, user_data);
  }
}

[[gnu::noinline]] ucs_status_ptr_t hand_out_ended(Request& request,
                                                  const ucp_request_param_t& param) noexcept {
  const ucs_status_t status = request.outcome();
  if (has(param, UCP_OP_ATTR_FLAG_NO_IMM_CMPL)) {
    void* const handle = request.handle();
    complete(request, status);
    return handle;
  }
  if (!request.is_callers) release(request);
  return pointer_of(status);
}

// A send cannot be taken back without failing the receive that may have matched it, so it goes on.
void cancel(Request& request) noexcept {
  if (request.kind == Kind::transfer) {
    request.wants_quiet = true;
    abort_request(request);
  } else if (request.kind == Kind::receive) {
    request.wants_quiet = true;
    Task* const unmatched = request.flow != nullptr ? request.flow->matching_task() : &request;
    ucp_worker& worker = *request.worker;
    // MPICH looks at the outcome as soon as this call returns.
    if (unmatched != nullptr && worker.withdraw(*unmatched, {}) == Status::ok)
      worker.dispatcher.take(*unmatched);
  }
}

}  // namespace

RequestPool::~RequestPool() {
  if (context_.request_cleanup == nullptr) return;
  for (std::vector<std::byte>& slab : slabs_) {
    for (std::size_t at = 0; at < slab.size(); at += stride())
      context_.request_cleanup(slab.data() + at + sizeof(Request));
  }
}

std::size_t RequestPool::stride() const noexcept {
  return sizeof(Request) + ((context_.request_size + alignof(Request) - 1) & -alignof(Request));
}

[[gnu::noinline]] void RequestPool::grow() {
  std::vector<std::byte>& slab = slabs_.emplace_back(requests_in_slab * stride());
  for (std::size_t left = slab.size(); left != 0; left -= stride()) {
    std::byte* const place = slab.data() + left - stride();
    if (context_.request_init != nullptr) context_.request_init(place + sizeof(Request));
    spare_ = new (place) Spare{spare_};
  }
}

// Once the status is stored, another thread may reuse memory that the caller gave. A callback may
// free the request, and get it again for something else. So everything is read before either.
void complete(Request& request, ucs_status_t status) noexcept {
  const ucp_tag_recv_info_t info{.sender_tag = request.info.sender_tag,
                                 .length = request.info.length};
  void (*const callback)() = request.callback;
  void* const user_data = request.user_data;
  const Kind kind = request.kind;
  const bool is_orphan = request.holders == 0;
  request.status.store(status, std::memory_order_release);
  if (callback != nullptr) call_back(kind, callback, request.handle(), status, info, user_data);
  if (is_orphan) request.worker->requests.recycle(request);
}

ucs_status_ptr_t hand_out(Request& request, const ucp_request_param_t& param) noexcept {
  if (has(param, UCP_OP_ATTR_FIELD_CALLBACK)) {
    request.callback = reinterpret_cast<void (*)()>(param.cb.send);
    if (has(param, UCP_OP_ATTR_FIELD_USER_DATA)) request.user_data = param.user_data;
  }
  if (request.outcome() != UCS_INPROGRESS) [[unlikely]]
    return hand_out_ended(request, param);
  return request.handle();
}

void release(Request& request) noexcept {
  if (request.is_callers) return;
  if (--request.holders == 0 && request.outcome() != UCS_INPROGRESS)
    request.worker->requests.recycle(request);
}

void abort_request(Request& request) noexcept {
  if (request.flow != nullptr) {
    request.flow->cancel();
  } else {
    request.worker->withdraw(request, {.force = true});
  }
}

}  // namespace polyrail::ucp

using namespace polyrail;
using namespace polyrail::ucp;

ucs_status_t ucp_request_check_status(void* request) { return ucp::Request::of(request).outcome(); }

ucs_status_t ucp_tag_recv_request_test(void* request, ucp_tag_recv_info_t* info) {
  const ucp::Request& ours = ucp::Request::of(request);
  const ucs_status_t status = ours.outcome();
  if (status != UCS_INPROGRESS && ours.kind == Kind::receive) {
    info->sender_tag = ours.info.sender_tag;
    info->length = ours.info.length;
  }
  return status;
}

ucs_status_t ucp_request_query(void* request, ucp_request_attr_t* attr) {
  if (has(*attr, UCP_REQUEST_ATTR_FIELD_INFO_STRING)) {
    if (!has(*attr, UCP_REQUEST_ATTR_FIELD_INFO_STRING_SIZE))
      return complain(UCS_ERR_INVALID_PARAM, __func__, "the string has no size");
    copy_text({attr->debug_string, attr->debug_string_size}, "a request on polyrail");
  }
  if (has(*attr, UCP_REQUEST_ATTR_FIELD_STATUS)) attr->status = ucp::Request::of(request).outcome();
  if (has(*attr, UCP_REQUEST_ATTR_FIELD_MEM_TYPE))
    return complain(UCS_ERR_UNSUPPORTED, __func__, "polyrail keeps no memory type for a request");
  return UCS_OK;
}

void ucp_request_cancel(ucp_worker_h worker, void* request) {
  const Turn turn(*worker);
  ucp::Request& ours = ucp::Request::of(request);
  if (ours.outcome() == UCS_INPROGRESS) cancel(ours);
}

// Unlike ucp_request_free(), this leaves the callback in place. MPICH relies on that.
void ucp_request_release(void* request) {
  ucp::Request& ours = ucp::Request::of(request);
  const Turn turn(*ours.worker);
  release(ours);
}

// NIXL cancels a transfer, frees it at once, and then reuses its memory on both sides.
void ucp_request_free(void* request) {
  ucp::Request& ours = ucp::Request::of(request);
  for (;; std::this_thread::yield()) {
    const Turn turn(*ours.worker);
    ours.callback = nullptr;
    if (!ours.wants_quiet || ours.outcome() != UCS_INPROGRESS) [[likely]]
      return release(ours);
    ucp_worker_progress(ours.worker);
  }
}
