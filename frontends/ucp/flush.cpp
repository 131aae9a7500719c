#include "flush.h"

#include <utility>

#include "ep.h"
#include "errors.h"
#include "gather.h"
#include "worker.h"

namespace polyrail::ucp {
namespace {

void note(ucs_status_t& first, ucs_status_t status) noexcept {
  if (first == UCS_OK) first = status;
}

// A worker's flush has one of its own on each endpoint, whose user data points to it.
void on_part_flushed(Task& task, const Completion& /*completion*/) noexcept {
  auto& part = static_cast<Request&>(task);
  Request& whole = *static_cast<Request*>(part.user_data);
  note(whole.noted, part.noted);
  whole.worker->requests.recycle(part);
  if (--whole.awaited == 0) complete(whole, whole.noted);
}

// Gives the failure that a flush by this thread has to report from before its call.
ucs_status_t take_earlier_failure(ucp_ep& ep) noexcept {
  ucs_status_t status = std::exchange(ep.unreported, UCS_OK);
  if (!ep.gatherers.empty()) note(status, Gather::end_gathering(ep));
  return status;
}

// Every flush that waits for the transfer fails, and none that is called later.
void report_failure(const Request& transfer, ucs_status_t status) noexcept {
  ucp_ep& ep = *transfer.ep;
  bool is_seen = transfer.holders != 0 || transfer.callback != nullptr;
  for (Request* later = ep.transfers.next(transfer); later != nullptr;
       later = ep.transfers.next(*later)) {
    if (later->kind != Kind::control) continue;
    is_seen = true;
    note(later->noted, status);
  }
  if (!is_seen) note(ep.unreported, status);
}

bool has_transfer_before(const ucp_ep& ep, std::uint64_t fence) noexcept {
  const Request* first = ep.transfers.first();
  while (first != nullptr && first->kind != Kind::transfer) first = ep.transfers.next(*first);
  return first != nullptr && first->fences < fence;
}

// Later messages wait in the backlogs, behind an entry that is busy until the transfers have ended.
void hold_messages(ucp_ep& ep, std::uint64_t fence) noexcept {
  const auto gate = [&ep, fence] {
    return Posting{.status = has_transfer_before(ep, fence) ? Status::busy : Status::ok};
  };
  ep.message_backlog.forget(gate);
  ep.head_backlog.forget(gate);
}

}  // namespace

// The library hears of it with the next transfer on each endpoint.
void fence_transfers(ucp_worker& worker) noexcept {
  worker.post_gathers();
  ++worker.fences;
}

void on_flushed(Task& task, const Completion& /*completion*/) noexcept {
  auto& flush = static_cast<Request&>(task);
  complete(flush, flush.noted);
}

void note_end_of_transfer(Request& transfer, ucs_status_t status) noexcept {
  ucp_ep& ep = *transfer.ep;
  if (status != UCS_OK && !transfer.is_cancelled) [[unlikely]]
    report_failure(transfer, status);
  ep.transfers.remove(transfer);
  for (Request* flush = ep.transfers.first(); flush != nullptr && flush->kind == Kind::control;
       flush = ep.transfers.first()) {
    ep.transfers.remove(*flush);
    ep.worker.dispatcher.defer(*flush, Status::ok);
  }
}

}  // namespace polyrail::ucp

using namespace polyrail;
using namespace polyrail::ucp;

ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t* param) {
  ucp_worker& worker = ep->worker;
  const Turn turn(worker);
  return guarded(__func__, [&] {
    ucp::Request& flush = worker.requests.make(*param, on_flushed, worker, Kind::control);
    flush.ep = ep;
    worker.post_gathers();
    flush.noted = take_earlier_failure(*ep);
    note(flush.noted, ep->failure);
    if (ep->transfers.empty()) {
      complete(flush, flush.noted);
    } else {
      ep->transfers.push(flush);
    }
    return hand_out(flush, *param);
  });
}

ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t* param) {
  const Turn turn(*worker);
  return guarded(__func__, [&] {
    ucp::Request& whole = worker->requests.make(*param, on_flushed, *worker, Kind::control);
    worker->post_gathers();
    worker->peers.unflushed.for_each([&](ucp_ep& ep) {
      note(whole.noted, take_earlier_failure(ep));
      if (ep.transfers.empty()) {
        if (ep.gatherers.empty()) leave<Unflushed>(ep);
        return;
      }
      ucp::Request& part = worker->requests.make({}, on_part_flushed, *worker, Kind::control);
      part.ep = &ep;
      part.user_data = &whole;
      ++whole.awaited;
      ep.transfers.push(part);
    });
    if (whole.awaited == 0) complete(whole, whole.noted);
    return hand_out(whole, *param);
  });
}

ucs_status_t ucp_worker_fence(ucp_worker_h worker) {
  const Turn turn(*worker);
  fence_transfers(*worker);
  worker->peers.unflushed.for_each([worker](ucp_ep& ep) {
    if (has_transfer_before(ep, worker->fences)) return hold_messages(ep, worker->fences);
    // This spares the next fence a look at an idle endpoint.
    if (ep.transfers.empty() && ep.gatherers.empty() && ep.unreported == UCS_OK)
      leave<Unflushed>(ep);
  });
  return UCS_OK;
}
