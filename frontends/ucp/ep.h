// A UCP endpoint leads from a worker to one peer, and keeps the requests that are under way to it.
#pragma once

#include <ucp/api/ucp.h>

#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <utility>

#include "backlog.h"
#include "errors.h"
#include "request.h"
#include "worker.h"

namespace polyrail::ucp {

// One thread's puts and gets on an endpoint share a request, until that thread flushes.
struct Gatherer {
  struct Release {
    void operator()(Request* request) const noexcept { release(*request); }
  };

  const void* thread;
  Gather* open = nullptr;
  // The thread frees such requests unread, so no other thread's flush may take this from it.
  ucs_status_t failure = UCS_OK;
  // A hold of ours on its latest request, by which we can tell whether the thread has freed that.
  std::unique_ptr<Request, Release> last{};
  bool has_broken_off = false;  // a call was refused while the thread held `last`
};

}  // namespace polyrail::ucp

// As a task, it calls the caller's error handler.
struct ucp_ep : polyrail::ucp::Task,
                polyrail::Hook<polyrail::ucp::Closing>,
                polyrail::Hook<polyrail::ucp::Unflushed> {
  using Requests = polyrail::List<polyrail::ucp::Request, polyrail::ucp::UnderWay>;

  ucp_ep(ucp_worker& owner, polyrail::Peer to) noexcept;

  ucp_worker& worker;
  const polyrail::Peer peer;
  ucs_status_t failure = UCS_OK;     // It stays, even if the peer connects afresh.
  ucs_status_t unreported = UCS_OK;  // for the next flush: a failure that nobody else could see
  polyrail::ucp::Backlog message_backlog;
  polyrail::ucp::Backlog transfer_backlog;
  polyrail::ucp::Backlog head_backlog;  // of active messages
  bool is_head_under_way = false;
  Requests sends;
  Requests transfers;        // with eager sends and flushes, in the order of their calls
  std::uint64_t fences = 0;  // how many of the worker's the library has been told of
  enum class Way : std::uint8_t { put, get, atomic };
  Way last_way = Way::put;      // among the older calls that keep their order
  bool has_broken_off = false;  // one of the gatherers may have
  std::list<polyrail::ucp::Gatherer> gatherers;
  polyrail::ucp::Request* closing = nullptr;
  ucp_err_handler_t handler{};
  std::string name;
};

namespace polyrail::ucp {

// Ends a request, wherever it is listed.
void end_request(Request& request, ucs_status_t status) noexcept;
void on_request_end(Task& task, const Completion& completion) noexcept;

// Gives the status with which a call is refused, or UCS_OK. Whether an operation will end at once
// is not known before it is posted.
[[gnu::always_inline]] inline ucs_status_t refusal_of(const ucp_ep& ep,
                                                      const ucp_request_param_t& param) noexcept {
  if (ep.failure != UCS_OK) [[unlikely]]
    return ep.failure;
  return has(param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) ? UCS_ERR_NO_RESOURCE : UCS_OK;
}

// Makes a request for a send or a transfer.
[[gnu::always_inline]] inline Request& begin_request(ucp_ep& ep, Kind kind,
                                                     const ucp_request_param_t& param) {
  Request& request = ep.worker.requests.make(param, on_request_end, ep.worker, kind);
  request.ep = &ep;
  if (is_flushed(kind)) {
    request.fences = ep.worker.fences;
    ep.transfers.push(request);
    ep.worker.peers.unflushed.include(ep);
  } else {
    ep.sends.push(request);
  }
  return request;
}

// A flow learns the length of its message only after its request has been made.
inline void count_as_eager(Request& send) noexcept {
  send.kind = Kind::eager_send;
  leave<UnderWay>(send);
  send.ep->transfers.push(send);
  send.ep->worker.peers.unflushed.include(*send.ep);
}

inline Backlog& backlog_of(ucp_ep& ep, Kind kind) noexcept {
  return kind == Kind::transfer ? ep.transfer_backlog : ep.message_backlog;
}

// Gives the request for an operation that has not ended within its call.
template <typename Post>
[[gnu::noinline]] ucs_status_ptr_t follow_one(ucp_ep& ep, Kind kind,
                                              const ucp_request_param_t& param, Posting attempted,
                                              Post post) {
  Request& request = begin_request(ep, kind, param);
  backlog_of(ep, kind).follow(request, attempted,
                              [post, task = static_cast<Task*>(&request)] { return post(task); });
  return hand_out(request, param);
}

// Serves a call with one operation. `post` takes the context, and calls the library.
template <typename Post>
[[gnu::always_inline]] inline ucs_status_ptr_t start_one(ucp_ep& ep, Kind kind,
                                                         const ucp_request_param_t& param,
                                                         Post post) {
  void* const context = ep.worker.requests.next(param);
  const auto bound = [&] { return post(context); };
  const Posting attempted = backlog_of(ep, kind).attempt(bound);
  if (is_done(attempted) && !has(param, UCP_OP_ATTR_FLAG_NO_IMM_CMPL)) [[likely]]
    return nullptr;
  return follow_one(ep, kind, param, attempted, post);
}

// Runs `make`, which gives the request its flow. If that throws, the request ends.
template <typename Make>
void make_flow(Request& request, Make make) noexcept {
  try {
    make();
  } catch (const std::exception& error) {
    request.flow = nullptr;
    end_request(request, complain("a UCP request has failed", error));
  }
}

// Serves a call with a flow. `start` takes the request, and makes the flow.
template <typename Start>
ucs_status_ptr_t start_flow(ucp_ep& ep, Kind kind, const ucp_request_param_t& param, Start start) {
  Request& request = begin_request(ep, kind, param);
  make_flow(request, [&] { start(request); });
  return hand_out(request, param);
}

}  // namespace polyrail::ucp
