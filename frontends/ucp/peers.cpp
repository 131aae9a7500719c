#include "peers.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "ep.h"
#include "errors.h"
#include "flow.h"
#include "job.h"
#include "mending/disconnects.h"
#include "worker.h"

namespace polyrail::ucp {
namespace {

// Messages may lie unreceived for long, so few calls of progress pay for a look at their sender.
constexpr unsigned turns_between_looks = 16;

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

// Asking counts as being told of a gap, which concerns the older endpoints and no later one.
void dismiss_gap(const Endpoint& endpoint, Peer peer) noexcept try {
  const Status status = endpoint.peer_status(peer);
  if (status != Status::ok && status != Status::unknown_peer)
    static_cast<void>(endpoint.peer_info(peer));
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a send is then refused once.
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

bool Peers::Slot::is_wanted() const noexcept {
  return std::ranges::find(eps, peer, &ucp_ep::peer) != eps.end();
}

// An event or a message may name a peer that has been forgotten, and whose index another has now.
Peers::Slot& Peers::slot_of(Peer peer) {
  while (peer.index >= by_index_.size()) by_index_.emplace_back();
  Slot& slot = by_index_[peer.index];
  if (worker_.endpoint.peer_status(peer) != Status::unknown_peer) slot.peer = peer;
  return slot;
}

// The older endpoints must have failed before the library lets their peer start afresh.
ucp_ep& Peers::connect(const Address& address) {
  take_events();
  ucp_ep& ep = add(worker_.endpoint.add_peer(address));
  Slot& slot = by_index_[ep.peer.index];
  if (slot.role == Role::undecided) {
    // Every rank has as many workers as we have, and each of ours connects to them all.
    const ucp_context& context = worker_.context;
    const std::size_t most = context.first_ranks * context.workers.load(std::memory_order_relaxed);
    slot.role = most == 0 || members_ < most ? Role::member : Role::outsider;
    slot.disconnects = disconnects();
    if (slot.role == Role::member) ++members_;
  }
  return ep;
}

ucp_ep& Peers::leading_to(Peer peer) {
  if (peer.index < by_index_.size()) {
    for (ucp_ep& ep : by_index_[peer.index].eps) {
      if (ep.peer == peer && ep.failure == UCS_OK && ep.closing == nullptr) return ep;
    }
  }
  return add(peer);
}

ucp_ep& Peers::add(Peer peer) {
  dismiss_gap(worker_.endpoint, peer);
  ucp_ep& ep = slot_of(peer).eps.emplace_back(worker_, peer);
  // No event will come for a peer that has been forgotten.
  const bool is_forgotten = worker_.endpoint.peer_status(peer) == Status::unknown_peer;
  ep.failure = ucs_status_of(is_forgotten ? Status::peer_closed : worker_.dispatcher.given_up());
  return ep;
}

// Each peer that stays makes up for it with two looks at older ones, so that they cannot pile up.
void Peers::let_go(Slot& slot) noexcept {
  if (slot.is_wanted()) return;
  if (std::exchange(slot.role, Role::undecided) == Role::member) --members_;
  dismiss_gap(worker_.endpoint, slot.peer);
  forget(slot);
  for (int look = 0; look < 2 && slot.listed(); ++look) forget(*departed_.first());
}

// A peer that is still connected comes here again with its peer_down.
void Peers::forget(Slot& slot) noexcept {
  slot.unlink();
  if (!slot.is_wanted() && worker_.endpoint.forget_peer(slot.peer) == Status::busy)
    departed_.push(slot);
}

void Peers::take_events() {
  for (const Event& event : worker_.endpoint.events()) {
    if (event.missed != 0) {
      for (Slot& slot : by_index_) {
        for (ucp_ep& ep : slot.eps) fail(ep, worker_.endpoint.peer_status(ep.peer));
        let_go(slot);
      }
    }
    if (event.kind != EventKind::peer_down) continue;
    Slot& slot = slot_of(event.peer);
    for (ucp_ep& ep : slot.eps) {
      if (ep.peer == event.peer) fail(ep, event.status);
    }
    let_go(slot);
  }
}

void Peers::fail(ucp_ep& ep, Status cause) noexcept {
  if (cause == Status::ok || ep.failure != UCS_OK) return;
  const Slot& slot = by_index_[ep.peer.index];
  const bool may_have_left = slot.role == Role::outsider && slot.disconnects != disconnects();
  const bool is_vital = worker_.context.is_job && !may_have_left;
  if (is_vital && cause == Status::peer_dead) frontends::let_launcher_see_death();
  ep.failure = ucs_status_of(cause);
  if (ep.closing != nullptr) return;
  if (ep.handler.cb != nullptr) {
    worker_.dispatcher.defer(ep, Status::ok);
  } else if (is_vital && cause != Status::peer_closed) {
    // A receive names no source, so nothing else could end a wait for this peer.
    give_up(cause);
  }
}

// MPICH ignores how a send has ended, so later ones must be refused by their calls.
void Peers::give_up(Status cause) noexcept {
  if (worker_.dispatcher.given_up() != Status::ok) return;
  worker_.dispatcher.give_up(cause);
  for (Slot& slot : by_index_) {
    for (ucp_ep& ep : slot.eps) fail(ep, cause);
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

void Peers::do_chores() noexcept {
  closing_.for_each([this](ucp_ep& ep) {
    if (can_go(ep)) worker_.dispatcher.defer(remove(ep), Status::ok);
  });
  if (!departed_.empty() && ++turns_ % turns_between_looks == 0) forget(*departed_.first());
}

Request& Peers::remove(ucp_ep& ep) noexcept {
  Request& request = *ep.closing;
  request.noted = ep.failure != UCS_OK ? ep.failure : ep.unreported;
  ep.sends.for_each([](Request& send) { send.ep = nullptr; });
  orphans_.take_all(ep.sends);
  Slot& slot = by_index_[ep.peer.index];
  slot.eps.remove_if([&ep](const ucp_ep& other) { return &other == &ep; });
  let_go(slot);
  return request;
}

// UCX drops what is under way on an endpoint that was left open, so its buffers may be gone.
void Peers::abandon() noexcept {
  for (Slot& slot : by_index_) {
    for (ucp_ep& ep : slot.eps) {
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
