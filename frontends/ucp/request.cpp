// The life of a request, and the calls that test, cancel and free one.
#include "request.h"

#include <chrono>
#include <thread>
#include <utility>

#include "base/bytes.h"
#include "errors.h"
#include "flow.h"
#include "mending/late_cancel.h"
#include "worker.h"

namespace polyrail::ucp {
namespace {

constexpr std::size_t requests_in_slab = 128;
// These two are for a free that waits.
constexpr std::chrono::milliseconds longest_spin{200};
constexpr std::chrono::seconds longest_silence{5};

// In a pool, the caller's part is aligned for any type. Memory that the caller gives need not be.
constexpr std::size_t callers_offset = round_up(sizeof(Request), alignof(std::max_align_t));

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

// MPICH takes any other failure of a receive for a success. Nor can its call refuse one: MPICH 5
// then follows a null pointer.
ucs_status_t status_of_receive(Request& request, ucs_status_t status) noexcept {
  if (!request.worker->context.is_job || status == UCS_OK || status == UCS_ERR_MESSAGE_TRUNCATED ||
      status == UCS_ERR_NO_RESOURCE || (status == UCS_ERR_CANCELED && request.wants_quiet))
    return status;
  request.info.length = 0;
  return complain(UCS_ERR_MESSAGE_TRUNCATED, "a receive has failed",
                  "it is reported as truncated, since MPICH knows no other failure");
}

// A send cannot be taken back without failing the receive that may have matched it, so it goes on.
void cancel(Request& request) noexcept {
  if (request.kind == Kind::transfer) {
    request.wants_quiet = request.is_cancelled = true;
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

// MPI_Request_free must not block, and gives no buffer back.
[[gnu::noinline]] bool must_wait(const Request& request) noexcept {
  return request.outcome() == UCS_INPROGRESS &&
         (request.kind != Kind::receive || !request.worker->context.is_job);
}

[[gnu::always_inline]] inline bool try_to_free(ucp_worker* /*worker*/, Request* request) noexcept {
  request->callback = nullptr;
  if (request->wants_quiet && must_wait(*request)) return false;
  release(*request);
  return true;
}

// NIXL cancels a transfer, frees it at once, and then reuses its memory on both sides.
[[gnu::noinline]] void free_once_quiet(Request& request) noexcept {
  const auto start = std::chrono::steady_clock::now();
  bool has_warned = false;
  do {
    const bool is_idle = ucp_worker_progress(request.worker) == 0;
    const auto waited = std::chrono::steady_clock::now() - start;
    if (is_idle && waited > longest_spin) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    } else {
      std::this_thread::yield();
    }
    if (waited > longest_silence && !std::exchange(has_warned, true)) {
      complain(UCS_OK, "ucp_request_free",
               "it still waits for a cancelled request, whose peer may yet use the memory. That "
               "peer may be stopped");
    }
  } while (!in_turn<try_to_free>(request.worker, &request));
}

}  // namespace

RequestPool::~RequestPool() {
  if (context_.request_cleanup == nullptr) return;
  for (std::vector<std::byte>& slab : slabs_) {
    for (std::size_t at = 0; at < slab.size(); at += stride())
      context_.request_cleanup(slab.data() + at + callers_offset);
  }
}

std::size_t RequestPool::stride() const noexcept {
  return callers_offset + round_up(context_.request_size, alignof(std::max_align_t));
}

[[gnu::noinline]] void RequestPool::grow() {
  std::vector<std::byte>& slab = slabs_.emplace_back(requests_in_slab * stride());
  for (std::size_t left = slab.size(); left != 0; left -= stride()) {
    std::byte* const handle = slab.data() + left - stride() + callers_offset;
    if (context_.request_init != nullptr) context_.request_init(handle);
    spare_ = new (handle - sizeof(Request)) Spare{spare_};
  }
}

void complete(Request& request, ucs_status_t status) noexcept {
  if (request.kind == Kind::receive)
    return complete_as<Kind::receive>(request, status_of_receive(request, status));
  if (request.kind == Kind::payload) return complete_as<Kind::payload>(request, status);
  complete_as<Kind::send>(request, status);
}

[[gnu::noinline]] void recycle(Request& request) noexcept {
  request.worker->requests.recycle(request);
}

ucs_status_ptr_t hand_out(Request& request, const ucp_request_param_t& param) noexcept {
  attach_callback(request, param);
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
  const ucp::LateCancel late{ours};
  if (ours.outcome() == UCS_INPROGRESS) cancel(ours);
}

// Unlike ucp_request_free(), this leaves the callback in place. MPICH relies on that.
void ucp_request_release(void* request) {
  ucp::Request& ours = ucp::Request::of(request);
  const Turn turn(*ours.worker);
  release(ours);
}

void ucp_request_free(void* request) {
  ucp::Request& ours = ucp::Request::of(request);
  if (!in_turn<try_to_free>(ours.worker, &ours)) [[unlikely]]
    free_once_quiet(ours);
}
