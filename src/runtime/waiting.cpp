// How the application waits: it spins, then yields, then sleeps; or it sleeps on our descriptor.
#include <sys/epoll.h>

#include <algorithm>
#include <array>

#include "os/system.h"
#include "runtime/worker.h"

namespace polyrail::runtime {
namespace {

// After spinning this long we yield, since the thread that we wait for may need our core.
constexpr Duration spin_before_yielding = std::chrono::microseconds(4);

}  // namespace

// Follows passes that did not end the wait, and sleeps if it is time to. Returns ok if the wait is
// to go on.
[[gnu::noinline]] Status Worker::rest(Guard& guard, Patience& patience, bool worked) noexcept {
  if (!worked) guard.was_idle();
  if (guard.locked() && is_over()) return Status::closed;
  if (patience.timeout <= Duration::zero()) return Status::timed_out;
  const Time now = os::now();
  const bool first = patience.deadline == Time{};
  if (first) patience.deadline = after(now, patience.timeout);
  if (first || worked) patience.idle_since = now;
  if (now >= patience.deadline) return Status::timed_out;
  if (patience.sleepy && !worked) {
    sleep(patience.deadline);
    return Status::ok;
  }
  const Duration idle = now - patience.idle_since;
  patience.sleepy = idle >= services_.settings.spin;
  patience.yielding = !patience.sleepy && idle >= spin_before_yielding;
  return Status::ok;
}

// Lets other threads in between two guards of a wait. The mutex is not fair: a thread that found
// work under every guard would keep all others out. `knocking_` is only a hint, so it is relaxed.
void Worker::give_way(bool yielding) const noexcept {
  if (yielding) std::this_thread::yield();
  for (int i = 0; shared_ && i < 256 && knocking_.load(std::memory_order_relaxed) != 0; ++i)
    std::this_thread::yield();
}

// The caller holds the mutex, and has just found nothing to do.
void Worker::sleep(Time deadline) noexcept {
  std::unique_lock lock(mutex_, std::adopt_lock);
  if (sleeper_) {
    using Steady = std::chrono::steady_clock::time_point;
    ++waiting_for_sleeper_;
    sleeper_woke_.wait_until(lock, Steady(std::min(deadline, os::now() + std::chrono::hours(1))));
    --waiting_for_sleeper_;
  } else if (const std::optional<Time> until = arm_rails()) {
    std::array<pollfd, 2> fds{{{.fd = poller_.descriptor(), .events = POLLIN, .revents = 0},
                               {.fd = sleeper_bell_.descriptor(), .events = POLLIN, .revents = 0}}};
    ring_alarm();
    sleeper_ = true;
    lock.unlock();
    os::sleep_until(fds, std::min(*until, deadline));
    lock.lock();
    sleeper_ = false;
    if (std::exchange(sleeper_rung_, false)) sleeper_bell_.clear();
    sleeper_woke_.notify_all();
    // A sleep that only timed out stays armed, or the rails would never settle.
    if (fds[0].revents != 0) disarm_rails();
    watch_.request_chores();
  }
  lock.release();
}

// Returns how long the caller may sleep on the poller, or nothing if work has turned up.
Time Worker::arm_each_rail(Time now) noexcept {
  Time until = never;
  for (const auto& rail : rails_) until = std::min(until, rail->arm(now));
  return until;
}

std::optional<Time> Worker::arm_rails() noexcept {
  engine.now = os::now();
  const Time until = arm_each_rail(engine.now);
  if (engine::progress(engine, 1)) return std::nullopt;
  return std::min(until, engine::next_deadline(engine));
}

void Worker::disarm_rails() noexcept {
  if (alarm_armed()) return;
  for (const auto& rail : rails_) rail->disarm();
}

int Worker::descriptor() {
  require_own(birth());
  const Guard guard(*this, true);
  if (!alarm_) {
    auto alarm = std::make_unique<Alarm>();
    if (!alarm->poller.add(poller_.descriptor(), EPOLLIN, nullptr) ||
        !alarm->poller.add(alarm->bell.descriptor(), EPOLLIN, nullptr)) {
      os::throw_error("cannot make the endpoint's descriptor");
    }
    alarm_ = std::move(alarm);
  }
  return alarm_->poller.descriptor();
}

// Traffic wakes the application directly. Timers, and the look after the rails have settled, are
// left to the service thread, which takes over soon and rings the alarm for what it completes.
Status Worker::arm() noexcept {
  const Guard guard(*this, true);
  if (guard.status() == Status::forked) return Status::forked;
  if (!alarm_) return Status::invalid_argument;
  if (std::exchange(alarm_->rung, false)) alarm_->bell.clear();
  progress_with_chores(1);
  const bool may_sleep = !has_news() && arm_rails() && !has_news();
  if (!may_sleep) ring_alarm();  // Another thread may be asleep on the descriptor.
  engine.tag.forget_arrivals();
  if (!may_sleep) return Status::busy;
  if (is_over()) return Status::closed;
  alarm_->armed = true;
  engine.deferred |= engine.bulk.gpu.awaited;  // a GPU makes no descriptor readable
  return Status::ok;
}

// An application that peeks has no completion to wait for, so a stored message is news too, once.
bool Worker::has_news() const noexcept {
  return !engine.completions.empty() || (engine.tag.newly_stored && !engine.tag.unexpected.empty());
}

void Worker::ring_alarm() noexcept {
  if (!alarm_armed() || (!has_news() && !is_over())) return;
  alarm_->armed = false;
  alarm_->rung = true;
  alarm_->bell.ring();
}

}  // namespace polyrail::runtime
