// An endpoint's life, from opening to the interpreter's exit.
#include <list>
#include <random>
#include <string_view>
#include <unordered_set>

#include "objects.h"

namespace polyrail::python {
namespace {

// The set is never destroyed, since a session may outlive static objects.
std::unordered_set<Session*>& all_sessions() {
  static auto* const all = new std::unordered_set<Session*>();
  return *all;
}

// Keeps the dispatchers of dropped endpoints, while a stopped peer may still write to a buffer.
std::list<std::pair<Birth, std::unique_ptr<Dispatcher>>>& unfenced_dispatchers() {
  static auto* const all = new std::list<std::pair<Birth, std::unique_ptr<Dispatcher>>>();
  return *all;
}

std::uint64_t random_identity() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>()(source);
}

}  // namespace

void free_quiet_endpoints() {
  // Freeing may run code that comes back here.
  auto taken = std::exchange(unfenced_dispatchers(), {});
  taken.remove_if([](auto& each) {
    auto& [birth, dispatcher] = each;
    if (birth.inherited()) return false;
    dispatcher->poll();
    for (Outcome* next = dispatcher->take_finished(); next != nullptr;) {
      const SharedPtr<Job> job = std::move(static_cast<Job*>(next)->self);
      next = job->next;
    }
    return dispatcher->is_over();
  });
  unfenced_dispatchers().splice(unfenced_dispatchers().end(), taken);
}

Session::Session(nb::object context)
    : context_object_(std::move(context)),
      context_(nb::cast<const Context&>(context_object_)),
      dispatcher_(std::make_unique<Dispatcher>(context_)),
      receives_(context_, dispatcher_->endpoint),
      identity_(random_identity()) {
  all_sessions().insert(this);
}

Session::~Session() {
  all_sessions().erase(this);
  if (inherited()) {
    // A child shares nothing of this. Unfinished jobs hold themselves, so their buffers stay too.
    std::ignore = dispatcher_.release();
    return;
  }
  const nb::error_scope callers_exception;
  try {
    if (!concluded_) drain(interrupted_ ? short_patience : no_limit);
  } catch (nb::python_error& error) {
    raise_later(error);
  }
  conclude();
  if (!dispatcher_->is_over()) {
    unfenced_dispatchers().emplace_back(birth_, std::move(dispatcher_));
    return;
  }
  const WithoutGil unlocked;
  dispatcher_.reset();
}

void Session::close_all(bool interrupted) {
  std::vector<SharedPtr<Session>> all;
  for (Session* const session : all_sessions()) {
    if (!session->inherited()) all.emplace_back(session);
  }
  for (const auto& session : all) std::ignore = session->endpoint().drain({});
  const Clock::time_point soon = Clock::now() + short_patience;
  try {
    for (const auto& session : all) {
      const bool hurried = interrupted || session->interrupted_;
      session->drain(hurried ? std::max(soon - Clock::now(), Duration::zero()) : no_limit);
    }
  } catch (const nb::python_error&) {
    // A signal has asked for the exit that is under way, and closing logs what that loses.
  }
  for (const auto& session : all) {
    session->conclude();
    session->failures_.log_all();
  }
}

CloseReport Session::close(Duration timeout) {
  if (inherited()) return {};
  drain(timeout);
  return conclude();
}

void Session::drain(Duration timeout) {
  const auto delivered = [&](Duration slice) {
    return inherited() || dispatcher_->endpoint.drain(slice) != Status::timed_out;
  };
  try {
    if (timeout != no_limit) {
      wait_interruptibly(timeout, delivered);
      return;
    }
    while (!wait_interruptibly(short_patience, delivered)) {
      if (call_in(modules.process, "asyncio_took_ctrl_c").is(Py_True)) {
        interrupted_ = true;
        return;
      }
    }
  } catch (const nb::python_error&) {
    interrupted_ = true;
    throw;
  }
}

CloseReport Session::conclude() {
  if (inherited()) return {};  // a signal's handler may have forked
  CloseReport report;
  {
    const WithoutGil unlocked;
    report = dispatcher_->close();
  }
  receives_.recall_owed();
  reap();
  discard_messages(any_peer);
  failures_.log_repeats();
  if (!std::exchange(concluded_, true) && report.unfenced != 0) {
    call_quietly(modules.process, "warn_of_unfenced", report.unfenced);
  }
  return report;
}

void Session::remove_peer(Peer peer) {
  check(endpoint().remove_peer(peer));
  poll();
  failures_.note_removal(peer);
  discard_messages(peer);
}

void Session::discard_messages(Peer from) noexcept {
  if (const std::size_t count = receives_.discard_messages(from); count != 0) {
    call_quietly(modules.process, "warn_of_dropped_messages", count);
  }
}

// To the library, peer_info() means that the application knows of the peer's failure.
std::string Session::tell_of_peer(Peer peer, Status status) noexcept {
  try {
    if (inherited() || dispatcher_->endpoint.peer_status(peer) != status) return {};
    PeerInfo info = dispatcher_->endpoint.peer_info(peer);
    if (info.status == status) return std::move(info.detail);
  } catch (const std::exception&) {  // the peer is forgotten, and the status has to do
  }
  return {};
}

std::uint64_t Session::identify(Peer peer) {
  const auto known = identities_.find(peer.index);
  if (known != identities_.end() && known->second.first == peer) [[likely]]
    return known->second.second;
  const PeerInfo info = endpoint().peer_info(peer);
  const auto name = info.address.compact();
  const std::uint64_t identity =
      std::hash<std::string_view>()({reinterpret_cast<const char*>(name.data()), name.size()});
  identities_.insert_or_assign(peer.index, std::pair(peer, identity));
  // Asking has counted as telling the application, so it must be told. Only our own closing cancels
  // a peer, and the call that follows says that.
  if (info.status != Status::ok && info.status != Status::cancelled) fail(info.status, info.detail);
  return identity;
}

Peer Session::unwrap(const PeerObject& peer) const {
  if (peer.endpoint != identity_) fail(PyExc_ValueError, "the peer belongs to another endpoint");
  return peer.peer;
}

Remote RemoteObject::on(const Session& user) const {
  if (session.get() != &user) fail(PyExc_ValueError, "the remote belongs to another endpoint");
  if (!open) fail(Status::unknown_region, "the remote was closed");
  return remote;
}

}  // namespace polyrail::python
