// An endpoint's jobs, from posting until the application has finished with them.
#include "objects.h"

namespace polyrail::python {
namespace {

using namespace std::chrono_literals;

// A program that never waits has its buffers let go after this many bytes, or 256 transfers.
constexpr std::size_t bytes_between_polls = std::size_t{64} << 20U;
constexpr std::size_t least_weight = bytes_between_polls / 256;
// How long dropping a transfer waits for bytes that are on their way to its buffer.
constexpr Duration abandoned_patience = 1s;
// Another thread may park a receive under a waiter, and nothing wakes the waiter of a parked one.
constexpr Duration posted_slice = 100ms;
constexpr Duration parked_slice = 5ms;

thread_local std::uint64_t early_ends = 0;

// A read may be dropped and left to flush(). But one that was kept until a wait of its thread ended
// early is dropped by code that has given up, and its buffer will be reused.
bool is_abandoned_read(const Job& job) {
  return job.overdue || (job.early_ends == &early_ends && job.early_ends_before != early_ends);
}

}  // namespace

void Session::note_early_end() noexcept { ++early_ends; }

void Session::note_read(Job& job) noexcept {
  job.early_ends = &early_ends;
  job.early_ends_before = early_ends;
}

void Session::tidy_before_posting(std::size_t bytes) {
  if (unpolled_ >= bytes_between_polls) poll();
  unpolled_ += std::clamp(bytes, least_weight, bytes_between_polls);
}

void Session::start_receive(const SharedPtr<Job>& job) {
  birth_.require_own();
  start_with(job, [&] { return receives_.post(*job); });
  if (!receives_.is_settled()) poll();
}

// The library fails a notification after a write whose completion it still has. Any other must have
// reached `failures_` before the notification is posted.
void Session::start_notification(const SharedPtr<Job>& job, std::uint64_t value) {
  start_with(job, [&] {
    Dispatcher& shared = dispatcher();
    const Dispatcher::Lock paused = unreaped_writes_ != 0 ? shared.pause() : Dispatcher::Lock();
    collect();
    const Peer to = job->filter.from;
    if (const Status status = failures_.of_writes_before(*job); status != Status::ok) {
      job->reports_write = true;
      job->end_with({.status = status, .operation = Operation::notify, .peer = to});
      retire(*job);
      return Status::ok;
    }
    return job->record(shared.endpoint.notify(
        to, value, {.context = static_cast<Outcome*>(job.get()), .memory = MemoryKind::host}));
  });
  reap();
}

void Session::poll() {
  unpolled_ = 0;
  dispatcher().poll();
  if (receives_.owes_recall()) receives_.recall_owed();
  reap();
}

bool Session::has_ended(Job& job) {
  while (receives_.owes_recall() && job.listed && !job.told && !inherited()) [[unlikely]] {
    receives_.recall_owed();
    poll();
  }
  return job.ended();
}

bool Session::is_unfenced(const Job& job) const noexcept {
  return job.in_library && !inherited() && dispatcher_->endpoint.is_unfenced(job.request);
}

// Letting buffers go and logging may run any code, so they come after all the bookkeeping.
void Session::reap() noexcept {
  collect();
  if (!receives_.is_settled()) [[unlikely]] {
    for (Job* const job : receives_.settle()) retire(*job);
  }
  while (retired_ != nullptr) {
    const SharedPtr<Job> job = std::move(static_cast<Job*>(retired_)->self);
    retired_ = job->next;
    job->release();
    if (job->dropped) failures_.log(*job);
  }
}

void Session::collect() noexcept {
  // The dispatcher gives the latest first, but a flush must follow its writes.
  Outcome* oldest = nullptr;
  for (Outcome* each = dispatcher_->take_finished(); each != nullptr;) {
    Outcome* const earlier = std::exchange(each->next, oldest);
    oldest = std::exchange(each, earlier);
  }
  while (oldest != nullptr) {
    Job& job = static_cast<Job&>(*oldest);
    oldest = job.next;
    job.in_library = false;
    if (job.operation == Operation::write) --unreaped_writes_;
    if (job.standing == Job::Standing::posted) retire(job);
  }
}

void Session::retire(Job& job) noexcept {
  // The library reports a failure to one flush only, which the application may not have looked at.
  if (job.operation == Operation::flush && job.completion.status == Status::ok && !job.claimed) {
    job.completion.status = failures_.of_writes_before(job);
    job.reports_write = true;
  }
  failures_.note(job);
  if (job.listed && !job.dropped && has_message(job.completion)) {
    job.self.reset();  // its Transfer keeps it, and its buffers, in case the message is passed on
    return;
  }
  receives_.forget(job);
  job.next = std::exchange(retired_, &job);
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

bool Session::wait_for(Job& job, Duration timeout) {
  if (!job.ended()) poll();
  if (has_ended(job)) return true;
  const Clock::time_point deadline = Clock::now() + timeout;
  for (Duration left = timeout; left > Duration::zero(); left = deadline - Clock::now()) {
    const bool over = dispatcher_->is_over();
    const Duration slice = job.standing == Job::Standing::parked ? parked_slice : posted_slice;
    wait(static_cast<Outcome*>(&job), std::min(left, slice));
    if (has_ended(job)) return true;
    if (over) fail(Status::closed);
  }
  return false;
}

void Session::note_overdue(Job& job) {
  if (!std::exchange(job.overdue, true)) receives_.note_overdue(job);
}

void Session::claim(Job& job) noexcept {
  if (job.claimed) return;
  receives_.forget(job);
  // Reaping may run code that recalls receives, so this one has left their list first.
  if (job.in_library && !inherited()) reap();
  job.claimed = true;
  job.release();
}

void Session::tell(Job& job) noexcept {
  claim(job);
  if (std::exchange(job.told, true) || job.completion.status == Status::ok) return;
  failures_.tell(job);
  tell_of_peer(job.completion.peer, job.completion.status);
}

bool Session::cancel(Job& job, bool force) {
  if (has_ended(job)) return false;
  const bool cancelled =
      job.in_library && endpoint().cancel(job.request, {.force = force}) == Status::ok;
  const bool unsettled = job.standing != Job::Standing::posted;
  if (unsettled) {
    receives_.withdraw(job);
  } else if (cancelled) {
    job.told = true;
  } else if (job.operation == Operation::receive) {
    note_overdue(job);
  }
  poll();
  return cancelled || unsettled;
}

void Session::give_up(Job& job) {
  if (job.operation != Operation::receive) {
    cancel(job, false);
  } else if (!job.claimed) {
    Dispatcher& shared = dispatcher();
    if (!job.done()) shared.poll();
    collect();
    if (receives_.give_back(job)) {
      job.self = SharedPtr(&job);
      retire(job);
      shared.ring_all();  // a task may await a receive that is due the message
    } else {
      receives_.withdraw(job);
      shared.poll();
    }
    reap();
  }
}

void Session::abandon(Job& job) noexcept {
  if (inherited()) return;
  const nb::error_scope callers_exception;
  try {
    give_up(job);
    wait_for(job, abandoned_patience);
  } catch (nb::python_error& error) {
    raise_later(error);
  } catch (const std::bad_alloc&) {  // it goes on
  }
}

void Session::drop(Job& job) noexcept {
  if (inherited() || (job.claimed && job.told)) return;
  const bool unwanted = job.operation == Operation::receive ||
                        (job.operation == Operation::read && is_abandoned_read(job));
  if (unwanted && !job.claimed) abandon(job);
  job.dropped = true;
  if (job.self) return;  // reap() will see to it
  receives_.forget(job);
  job.release();
  failures_.log(job);
}

}  // namespace polyrail::python
