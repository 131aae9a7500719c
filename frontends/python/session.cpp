// An endpoint's life, from opening to the interpreter's exit.
#include <random>
#include <unordered_set>

#include "objects.h"

namespace polyrail::python {
namespace {

// Beyond its timeout, the library's close waits a little for stopped peers.
constexpr Duration closing_grace = std::chrono::seconds(2);
// A program that never waits has its buffers let go after this many bytes, or 256 transfers.
constexpr std::size_t bytes_between_polls = std::size_t{64} << 20U;
constexpr std::size_t least_weight = bytes_between_polls / 256;

// Never destroyed: a session may outlive static objects.
std::unordered_set<Session*>& all_sessions() {
  static auto* const all = new std::unordered_set<Session*>();
  return *all;
}

std::uint64_t random_identity() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>()(source);
}

}  // namespace

Session::Session(nb::object context) : context_(std::move(context)), identity_(random_identity()) {
  all_sessions().reserve(all_sessions().size() + 1);
  dispatcher_ = std::make_unique<Dispatcher>(nb::cast<const Context&>(context_));
  all_sessions().insert(this);
}

Session::~Session() {
  all_sessions().erase(this);
  if (!inherited()) {
    const nb::error_scope callers_exception;
    try {
      close_unasked();
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("closing a polyrail endpoint");
    } catch (const std::exception&) {
      // With no thread to close it, it stays open.
    }
  }
  // A stopped peer may still write, or a child shares nothing of this. Unfinished jobs hold
  // themselves, so their buffers stay too.
  if (inherited() || !dispatcher_->is_over()) {
    std::ignore = dispatcher_.release();
    return;
  }
  const WithoutGil unlocked;
  dispatcher_.reset();
}

void Session::close_all() {
  std::vector<std::shared_ptr<Session>> open;
  for (Session* const session : all_sessions()) {
    if (!session->inherited()) open.push_back(session->shared_from_this());
  }
  for (const auto& session : open) session->dispatcher_->begin_close(short_patience);
  for (const auto& session : open) session->close_unasked();
}

void Session::close_unasked() {
  dispatcher_->begin_close(short_patience);
  std::optional<CloseReport> report;
  {
    const WithoutGil unlocked;
    report = dispatcher_->wait_until_closed(short_patience + closing_grace);
  }
  if (report) conclude(*report);
}

CloseReport Session::close(Duration timeout) {
  if (inherited()) return {};
  dispatcher_->begin_close(timeout);
  std::optional<CloseReport> report;
  const auto closed = [&](Duration slice) {
    report = dispatcher_->wait_until_closed(slice);
    return report.has_value();
  };
  if (!wait_interruptibly(timeout + closing_grace, closed)) {
    fail(Status::timed_out, "the endpoint is still closing");
  }
  return conclude(*report);
}

CloseReport Session::conclude(const CloseReport& report) {
  reap();
  if (!std::exchange(concluded_, true) && report.status != Status::ok) {
    call_in(modules.process, "warn_of_close", report.undelivered, report.unfenced);
  }
  return report;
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

void Session::poll() {
  unpolled_ = 0;
  dispatcher().poll();
  reap();
}

void Session::reap() noexcept {
  for (Outcome* next = dispatcher_->take_finished(); next != nullptr;) {
    const std::shared_ptr<Job> job = std::move(static_cast<Job*>(next)->self);
    next = job->next;
    job->release();
  }
}

void Session::tidy_before_posting(std::size_t bytes) {
  if (unpolled_ >= bytes_between_polls) poll();
  unpolled_ += std::clamp(bytes, least_weight, bytes_between_polls);
}

bool Session::wait(Dispatcher::Subject subject, Duration timeout) {
  Dispatcher& shared = dispatcher();
  const bool ready = wait_interruptibly(
      timeout, [&](Duration slice) { return inherited() || shared.wait(subject, slice); });
  birth_.require_own();  // a signal's handler may have forked
  unpolled_ = 0;
  reap();
  return ready;
}

}  // namespace polyrail::python
