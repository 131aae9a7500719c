#include "peers.h"

#include <algorithm>

#include "ep.h"
#include "errors.h"
#include "flow.h"
#include "job.h"
#include "worker.h"

namespace polyrail::ucp {
namespace {

void abort_all(const List<Request, UnderWay>& requests) noexcept {
  requests.for_each([](Request& request) {
    if (request.kind != Kind::control) abort_request(request);
  });
}

// A send that waits in the library for its match needs no endpoint. Waiting for it would hang a
// program that closes with a message unreceived, which UCX allows.
bool can_go(const ucp_ep& ep) noexcept {
  if (!ep.transfers.empty() || ep.message_backlog.listed() || ep.head_backlog.listed())
    return false;
  if (ep.failure != UCS_OK) return ep.sends.empty();
  for (const Request* send = ep.sends.first(); send != nullptr; send = ep.sends.next(*send)) {
    if (send->flow != nullptr && send->flow->has_unposted()) return false;
  }
  return true;
}

}  // namespace

Peers::Peers(ucp_worker& worker) noexcept
    : Task([](Task& task, const Completion&) noexcept {
        guarded("ucp_worker_progress", [&] {
          static_cast<Peers&>(task).take_events();
          return UCS_OK;
        });
      }),
      worker_(worker) {}

Peers::~Peers() = default;

// The older endpoints must have failed before the library lets their peer start afresh.
ucp_ep& Peers::connect(const Address& address) {
  take_events();
  return add(worker_.endpoint.add_peer(address));
}

ucp_ep& Peers::leading_to(Peer peer) {
  if (peer.index < by_index_.size()) {
    for (ucp_ep& ep : by_index_[peer.index]) {
      if (ep.peer == peer && ep.failure == UCS_OK && ep.closing == nullptr) return ep;
    }
  }
  return add(peer);
}

ucp_ep& Peers::add(Peer peer) {
  // Asking counts as being told of a gap. That concerned older endpoints, and not this one.
  static_cast<void>(worker_.endpoint.peer_info(peer));
  if (peer.index >= by_index_.size()) by_index_.resize(peer.index + 1);
  ucp_ep& ep = by_index_[peer.index].emplace_back(worker_, peer);
  ep.failure = ucs_status_of(worker_.dispatcher.given_up());
  return ep;
}

void Peers::take_events() {
  for (const Event& event : worker_.endpoint.events()) {
    if (event.missed != 0) {
      for (std::list<ucp_ep>& eps : by_index_) {
        for (ucp_ep& ep : eps) fail(ep, worker_.endpoint.peer_status(ep.peer));
      }
    }
    if (event.kind != EventKind::peer_down || event.peer.index >= by_index_.size()) continue;
    for (ucp_ep& ep : by_index_[event.peer.index]) {
      if (ep.peer == event.peer) fail(ep, event.status);
    }
  }
}

void Peers::fail(ucp_ep& ep, Status cause) noexcept {
  if (cause == Status::ok || ep.failure != UCS_OK) return;
  if (worker_.context.is_job && cause == Status::peer_dead) frontends::let_launcher_see_death();
  ep.failure = ucs_status_of(cause);
  if (ep.closing != nullptr) return;
  if (ep.handler.cb != nullptr) {
    worker_.dispatcher.defer(ep, Status::ok);
  } else if (worker_.context.is_job && cause != Status::peer_closed) {
    // A receive names no source, so nothing else could end a wait for this peer.
    give_up(cause);
  }
}

// MPICH ignores how a send has ended, so later ones must be refused by their calls.
void Peers::give_up(Status cause) noexcept {
  if (worker_.dispatcher.given_up() != Status::ok) return;
  worker_.dispatcher.give_up(cause);
  for (std::list<ucp_ep>& eps : by_index_) {
    for (ucp_ep& ep : eps) fail(ep, cause);
  }
}

void Peers::close(ucp_ep& ep, Request& request, bool by_force) noexcept {
  ep.closing = &request;
  leave<Deferred>(ep);
  worker_.post_gathers();
  if (by_force && ep.failure == UCS_OK) {
    ep.failure = UCS_ERR_CANCELED;
    abort_all(ep.sends);
    abort_all(ep.transfers);
  }
  if (!can_go(ep)) return closing_.push(ep);
  remove(ep);
  if (by_force || request.noted == UCS_OK) return complete(request, UCS_OK);
  // A failure that the call itself gave would fail MPI_Finalize.
  worker_.dispatcher.defer(request, Status::ok);
}

void Peers::finish_closing() noexcept {
  closing_.for_each([this](ucp_ep& ep) {
    if (can_go(ep)) worker_.dispatcher.defer(remove(ep), Status::ok);
  });
}

Request& Peers::remove(ucp_ep& ep) noexcept {
  Request& request = *ep.closing;
  request.noted = ep.failure != UCS_OK ? ep.failure : ep.unreported;
  ep.sends.for_each([](Request& send) { send.ep = nullptr; });
  orphans_.take_all(ep.sends);
  by_index_[ep.peer.index].remove_if([&ep](const ucp_ep& other) { return &other == &ep; });
  return request;
}

// UCX drops what is under way on an endpoint that was left open, so its buffers may be gone.
void Peers::abandon() noexcept {
  for (std::list<ucp_ep>& eps : by_index_) {
    for (ucp_ep& ep : eps) {
      if (ep.closing == nullptr) {
        abort_all(ep.sends);
        abort_all(ep.transfers);
      }
      orphans_.take_all(ep.sends);
      orphans_.take_all(ep.transfers);
    }
  }
  while (Request* const request = orphans_.pop()) {
    if (request->kind == Kind::sync_send) abort_request(*request);
  }
}

}  // namespace polyrail::ucp
