// Hands an endpoint between the application and the service thread.
#include "os/system.h"
#include "runtime/worker.h"

namespace polyrail::runtime {
namespace {

// One visit keeps the service thread from its other endpoints for at most this long.
constexpr Duration longest_visit = std::chrono::milliseconds(1);
// In the middle of a transfer, the next frame is usually nearer than a sleep and a wake-up.
constexpr Duration service_spin = std::chrono::microseconds(30);

}  // namespace

// `knocking_` and `parked_` are relaxed throughout: they only steer who takes the mutex, and the
// mutex orders the rest.
[[gnu::noinline]] Status Worker::lock() noexcept {
  if (birth().inherited()) return Status::forked;
  if (!mutex_.try_lock()) {
    knocking_.fetch_add(1, std::memory_order_relaxed);
    mutex_.lock();
    knocking_.fetch_sub(1, std::memory_order_relaxed);
  }
  gate_.shut_own();
  seats_.claim();
  const bool parked = parked_.load(std::memory_order_relaxed);
  if (parked || sleeper_) engine.now = os::now();
  if (parked && !sleeper_) disarm_rails();
  if (std::exchange(overdue_, false) && !sleeper_) progress(1);
  return closing_ ? Status::closed : Status::ok;
}

[[gnu::noinline]] void Worker::unlock(bool idle) noexcept {
  ring_alarm();
  if (sleeper_ && !idle && !std::exchange(sleeper_rung_, true)) sleeper_bell_.ring();
  if (engine.deferred) hurry();
  // Whoever passes a gate rings no bell, and takes no mutex that a waking thread would wait for.
  const bool may_open = !closing_ && !alarm_armed() && !sleeper_ && waiting_for_sleeper_ == 0;
  if (may_open && !shared_) gate_.open(birth());
  if (may_open && shared_ && knocking_.load(std::memory_order_relaxed) == 0) {
    if (os::Gate* const gate = seats_.offer()) {
      open_gate_ = gate;
      gate->open(birth());
    }
  }
  const bool parked = parked_.load(std::memory_order_relaxed);
  parked_.store(false, std::memory_order_relaxed);
  mutex_.unlock();
  if (parked) host_->service.summon(*this);
}

[[gnu::noinline]] void Worker::hurry() noexcept {
  engine.deferred = false;

  if (!watch_.is_hurried()) set_timer(watch_.hurry(os::now()));
}

void Worker::set_timer(std::optional<Time> at) const noexcept {
  if (at) timer_.set(*at);
}

Appointment Worker::visit() noexcept {
  const Time now = os::now();
  const bool parked = parked_.load(std::memory_order_relaxed);
  if (!parked && std::exchange(was_parked_, false)) watch_.restart(now, true);
  const Watch::Finding finding = watch_.look(now, !parked && timer_.take());
  set_timer(finding.timer);
  const bool away = finding.away || parked;
  const auto watching = [&] {
    return Appointment{.at = watch_.next_look(), .descriptor = timer_.descriptor()};
  };
  const Appointment look_again = parked ? Appointment{.at = now + service_spin} : watching();
  if (!away || knocking_.load(std::memory_order_relaxed) != 0) return look_again;

  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || parked != parked_.load(std::memory_order_relaxed)) return look_again;
  if (!sleeper_ && !(shared_ ? seats_.shut() : gate_.shut())) {
    overdue_ = true;
    if (parked) return look_again;
    watch_.note_inside(now);
    return watching();
  }
  parked_.store(true, std::memory_order_relaxed);
  was_parked_ = true;
  overdue_ = false;
  if (sleeper_) return {};
  // Arming tells the peers that the owner is away, also if they keep us from ever getting to sleep.
  if (!parked) arm_each_rail(now);
  engine.unattended = true;
  const Appointment next = serve();
  engine.unattended = false;
  if (std::exchange(engine.demanded, false)) watch_.note_demand();
  return next;
}

Appointment Worker::serve() noexcept {
  const Time start = os::now();
  Time busy_until = progress_with_chores(engine::any_number) ? start + service_spin : start;
  for (Time now = start; now < busy_until; now = os::now()) {
    ring_alarm();
    if (knocking_.load(std::memory_order_relaxed) != 0 || now - start > longest_visit) {
      return {.at = now};
    }
    engine.now = now;
    if (engine::progress(engine, engine::any_number)) busy_until = os::now() + service_spin;
  }
  const std::optional<Time> until = arm_rails();
  ring_alarm();
  return until ? Appointment{.at = *until, .descriptor = poller_.descriptor()}
               : Appointment{.at = start};
}

}  // namespace polyrail::runtime
