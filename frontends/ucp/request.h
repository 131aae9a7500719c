// A request is the caller's handle on an operation. The caller's pointer is the start of its own
// part, and ours lies just before that.
#pragma once

#include <ucp/api/ucp.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "context.h"
#include "fields.h"
#include "task.h"

namespace polyrail::ucp {

class Flow;
struct UnderWay;

enum class Kind : std::uint8_t {
  send,        // a tagged or an active message
  eager_send,  // the same, if it ends with no receive by the peer's caller, so flushes wait for it
  sync_send,   // it ends only once it has been matched
  receive,     // a tagged message
  payload,     // the data of an active message is being received
  transfer,    // a put, a get or an atomic, which flushes wait for
  control,     // a flush or a close
};

constexpr bool is_flushed(Kind kind) noexcept {
  return kind == Kind::transfer || kind == Kind::eager_send;
}

// A request that needs only one operation of the library is its own task. Any other has a flow.
struct Request : Task, Hook<UnderWay> {
  // NOLINTNEXTLINE(*-member-init): only a transfer pays for `fences`
  Request(Handler handler, ucp_worker& owner, Kind what, bool callers) noexcept
      : Task(handler), kind(what), is_callers(callers), worker(&owner) {}

  static Request& of(void* handle) noexcept { return *(static_cast<Request*>(handle) - 1); }
  [[nodiscard]] void* handle() noexcept { return this + 1; }
  // Any thread may ask. The acquire pairs with complete(), so that the results are visible.
  [[nodiscard]] ucs_status_t outcome() const noexcept {
    return status.load(std::memory_order_acquire);
  }

  std::atomic<ucs_status_t> status{UCS_INPROGRESS};
  Kind kind;
  const bool is_callers;        // the caller gave its memory, and never frees it
  bool wants_quiet = false;     // the caller has given it up, so freeing it waits for its end
  bool is_cancelled = false;    // of a transfer: the caller has asked for that, so no flush tells
  bool is_any_source = false;   // of a receive: its mask is that of MPICH for MPI_ANY_SOURCE
  ucs_status_t noted = UCS_OK;  // of a flush or a close: the first failure that it has to report
  std::uint32_t holders = 1;    // how often it has been handed out, and not freed
  std::uint32_t awaited = 0;    // of a worker's flush: its endpoints that are not done
  std::uint64_t fences;         // of a transfer: how many the worker had when it began
  ucp_worker* const worker;
  ucp_ep* ep = nullptr;
  Flow* flow = nullptr;
  void (*callback)() = nullptr;
  void* user_data = nullptr;
  // While a receive without a flow is under way, the length is that of its buffer.
  ucp_tag_recv_info_t info{};
};

// A worker's requests. The caller's part of each is initialised once, and kept between uses.
class RequestPool : Immovable {
 public:
  explicit RequestPool(const ucp_context& context) noexcept : context_(context) {}
  ~RequestPool();

  // Gives the address that the next request will have. A send that ends within its call needs an
  // address for its context, but no request.
  [[gnu::always_inline]] void* next(const ucp_request_param_t& param) {
    if (has(param, UCP_OP_ATTR_FIELD_REQUEST)) return &Request::of(param.request);
    if (spare_ == nullptr) [[unlikely]]
      grow();
    return spare_;
  }

  [[gnu::always_inline]] Request& make(const ucp_request_param_t& param, Task::Handler handler,
                                       ucp_worker& worker, Kind kind) {
    void* const place = next(param);
    const bool is_callers = has(param, UCP_OP_ATTR_FIELD_REQUEST);
    if (!is_callers) spare_ = spare_->next;
    return *new (place) Request(handler, worker, kind, is_callers);
  }

  void recycle(Request& request) noexcept { spare_ = new (&request) Spare{spare_}; }

 private:
  struct Spare {
    Spare* next;
  };

  void grow();
  [[nodiscard]] std::size_t stride() const noexcept;

  const ucp_context& context_;
  Spare* spare_ = nullptr;
  std::vector<std::vector<std::byte>> slabs_;
};

void recycle(Request& request) noexcept;

// Ends a request that is in no list, and runs its callback.
void complete(Request& request, ucs_status_t status) noexcept;

// Does the same for a kind that is known. Once the status is stored, another thread may reuse
// memory that the caller gave. A callback may free the request, and get it again for something
// else. So everything is read before either.
template <Kind What>
void complete_as(Request& request, ucs_status_t status) noexcept {
  void (*const callback)() = request.callback;
  const bool is_orphan = request.holders == 0;
  if (callback == nullptr) {
    request.status.store(status, std::memory_order_release);
  } else {
    [[maybe_unused]] const ucp_tag_recv_info_t info{.sender_tag = request.info.sender_tag,
                                                    .length = request.info.length};
    void* const user_data = request.user_data;
    request.status.store(status, std::memory_order_release);
    // The older callbacks lack the last argument, and ignore it, as they do under UCX.
    if constexpr (What == Kind::receive) {
      reinterpret_cast<ucp_tag_recv_nbx_callback_t>(callback)(request.handle(), status, &info,
                                                              user_data);
    } else if constexpr (What == Kind::payload) {
      reinterpret_cast<ucp_am_recv_data_nbx_callback_t>(callback)(request.handle(), status,
                                                                  info.length, user_data);
    } else {
      reinterpret_cast<ucp_send_nbx_callback_t>(callback)(request.handle(), status, user_data);
    }
  }
  if (is_orphan) [[unlikely]]
    recycle(request);
}

inline void attach_callback(Request& request, const ucp_request_param_t& param) noexcept {
  if (!has(param, UCP_OP_ATTR_FIELD_CALLBACK)) return;
  request.callback = reinterpret_cast<void (*)()>(param.cb.send);
  if (has(param, UCP_OP_ATTR_FIELD_USER_DATA)) request.user_data = param.user_data;
}

// Gives what a call returns once it has started its request. Until then the request has no
// callback, so that one which has ended within the call can be reported by the result alone.
ucs_status_ptr_t hand_out(Request& request, const ucp_request_param_t& param) noexcept;

// Gives up one hold on a request. Its operation goes on.
void release(Request& request) noexcept;

// Ends whatever the library does for a request, even if that loses a message.
void abort_request(Request& request) noexcept;

}  // namespace polyrail::ucp
