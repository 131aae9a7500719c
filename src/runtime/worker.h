// A Worker is what an Endpoint holds: an engine, its rails and its clock, and the right to drive
// them. guards.cpp hands that right between the application and the service thread; waiting.cpp
// sleeps.
#pragma once

#include <polyrail/endpoint.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "cuda/copier.h"
#include "engine/core/completions.h"
#include "engine/progress.h"
#include "os/gate.h"
#include "os/poller.h"
#include "os/seats.h"
#include "runtime/host.h"
#include "runtime/watch.h"

namespace polyrail::runtime {

inline constexpr int passes_between_clock_reads = 64;

class Worker final : Client {
 public:
  // A guard is the application's right to use the engine, for the length of one call.
  class Guard : polyrail::Immovable {
   public:
    [[gnu::always_inline]] explicit Guard(Worker& worker, bool locked = false) noexcept
        : worker_(worker), locked_(locked || !worker.enter_gate()) {
      if (locked_) [[unlikely]]
        status_ = worker.lock();
    }
    [[gnu::always_inline]] ~Guard() {
      if (!locked_) [[likely]] {
        worker_.leave_gate(true);
      } else if (status_ != Status::forked) {
        worker_.unlock(idle_);
      }
    }

    // Returns ok; or closed, which still gives the right; or forked, which does not.
    [[nodiscard]] Status status() const noexcept { return status_; }
    [[nodiscard]] bool locked() const noexcept { return locked_; }
    // Notes that nothing has changed that a sleeping thread should hear of.
    void was_idle() noexcept { idle_ = true; }

   private:
    Worker& worker_;
    bool locked_;  // it holds the mutex, having found no open gate
    bool idle_ = false;
    Status status_ = Status::ok;
  };

  Worker(std::shared_ptr<Host> host, const EndpointOptions& options);
  ~Worker() override;

  [[nodiscard]] const os::Birth& birth() const noexcept { return host_->birth; }
  [[nodiscard]] bool belongs_to(const Host& host) const noexcept { return host_.get() == &host; }

  [[nodiscard]] cuda::Gpus& gpus() const noexcept { return host_->gpus; }

  // These two do what a Guard does at an open gate. If the first gives false, take a Guard.
  [[gnu::always_inline]] [[nodiscard]] bool enter_gate() noexcept {
    if (gate_.try_enter()) [[likely]]
      return true;
    return seats_.try_enter();
  }
  // Passes the call's result on, so that the caller keeps nothing across a call.
  template <typename Result>
  [[gnu::always_inline]] Result leave_gate(Result result) noexcept {
    if (engine.deferred) [[unlikely]]
      return hurry_and_leave(result);
    open_gate_->leave();
    return result;
  }

  // The next three functions need a guard.
  [[gnu::always_inline]] bool progress(std::size_t budget) noexcept {
    if (watch_.count_pass()) [[unlikely]]
      return progress_with_chores(budget);
    return engine::progress(engine, budget);
  }
  // Returns whether the endpoint is closed, with no completion still to come.
  [[nodiscard]] bool is_over() const noexcept { return closed_ && engine.bulk.quiescing.empty(); }
  [[nodiscard]] const std::deque<rail::Traffic>& traffic() const noexcept { return traffic_; }

  // The remaining public functions take their own guards. wait_until() makes passes until `ready`
  // returns true. `ready` runs under a guard with the output array open, and is told whether a pass
  // has been made under that guard yet. The result is ok, timed_out, closed or forked.
  template <typename Ready>
  Status wait_until(Ready ready, Duration timeout, std::span<Completion> output = {}) noexcept;
  int descriptor();
  Status arm() noexcept;
  Status drain(Duration timeout) noexcept;
  CloseReport close(Duration timeout) noexcept;

 private:
  struct Patience {
    Duration timeout{};
    Time deadline{};  // 0 until the clock is first read
    Time idle_since{};
    bool sleepy = false;
    bool yielding = false;
  };

  // The application sleeps on an alarm, which joins the rails' sockets and a bell for completions.
  struct Alarm {
    os::Poller poller;
    os::Bell bell;
    bool armed = false;
    bool rung = false;
  };

  engine::Options open_rails(const EndpointOptions& wanted);
  Status begin_close(bool matches) noexcept;
  bool progress_with_chores(std::size_t budget) noexcept;

  Status lock() noexcept;
  void unlock(bool idle) noexcept;
  void hurry() noexcept;
  template <typename Result>
  [[gnu::noinline]] Result hurry_and_leave(Result result) noexcept {
    hurry();
    open_gate_->leave();
    return result;
  }
  Appointment visit() noexcept override;
  Appointment serve() noexcept;

  template <typename Ready>
  bool spin(Ready& ready, int passes, std::span<Completion> output, bool& worked) noexcept;
  template <typename Ready>
  Status keep_waiting(Ready ready, Duration timeout, std::span<Completion> output) noexcept;
  Status rest(Guard& guard, Patience& patience, bool worked) noexcept;
  void give_way(bool yielding) const noexcept;
  void sleep(Time deadline) noexcept;
  std::optional<Time> arm_rails() noexcept;
  void disarm_rails() noexcept;
  void ring_alarm() noexcept;
  [[nodiscard]] bool alarm_armed() const noexcept { return alarm_ && alarm_->armed; }

  os::Gate gate_;
  os::Gate* open_gate_ = &gate_;  // the one that was opened last; needs a guard

  Watch watch_;
  std::shared_ptr<Host> host_;
  const bool shared_;
  os::Poller poller_;
  std::deque<rail::Traffic> traffic_;
  rail::Services services_;
  std::vector<std::unique_ptr<rail::Rail>> rails_;
  cuda::Copier copier_{host_->gpus};

  std::atomic<int> knocking_{0};  // threads of the application that want the mutex
  // The service thread has stopped watching, and has to be summoned when the application is back.
  std::atomic<bool> parked_{false};
  bool was_parked_ = false;  // only the service thread uses it

  std::mutex mutex_;      // guards what follows, and the engine while the gate is shut
  os::Seats seats_;       // only a shared endpoint uses them
  bool overdue_ = false;  // the service thread wanted a pass, and found the owner inside
  bool closing_ = false;
  Time tell_of_close_at_ = never;
  bool close_called_ = false;
  bool closed_ = false;
  bool sleeper_ = false;  // a thread sleeps on the rails; any others wait for it
  bool sleeper_rung_ = false;
  int waiting_for_sleeper_ = 0;
  os::Bell sleeper_bell_;
  std::condition_variable sleeper_woke_;
  std::unique_ptr<Alarm> alarm_;

 public:
  engine::Engine engine;  // needs a guard
};

// Makes at most `passes` passes under the caller's guard, and stops after one that has done work.
// Returns whether the wait is over.
template <typename Ready>
[[gnu::always_inline]] inline bool Worker::spin(Ready& ready, int passes,
                                                std::span<Completion> output,
                                                bool& worked) noexcept {
  const std::size_t room = output.empty() ? 1 : engine::open_output(engine, output);
  if (ready(false)) return true;
  for (; passes > 0 && !worked; --passes) {
    worked = progress(room);
    if (ready(true)) return true;
    os::relax();
  }
  if (!output.empty()) engine::close_output(engine);
  return false;
}

template <typename Ready>
[[gnu::noinline]] Status Worker::keep_waiting(Ready ready, Duration timeout,
                                              std::span<Completion> output) noexcept {
  Patience patience{.timeout = timeout};
  for (;;) {
    {
      Guard guard(*this, patience.sleepy);
      if (guard.status() == Status::forked) return Status::forked;
      const bool once = guard.locked() || patience.yielding || timeout <= Duration::zero();
      bool worked = false;
      if (spin(ready, once ? 1 : passes_between_clock_reads, output, worked)) return Status::ok;
      if (const Status status = rest(guard, patience, worked); status != Status::ok) return status;
    }
    if (patience.yielding || shared_) give_way(patience.yielding);
  }
}

// Most waits end before the clock has to be read.
template <typename Ready>
[[gnu::always_inline]] inline Status Worker::wait_until(Ready ready, Duration timeout,
                                                        std::span<Completion> output) noexcept {
  if (timeout > Duration::zero() && enter_gate()) [[likely]] {
    bool worked = false;
    if (leave_gate(spin(ready, passes_between_clock_reads, output, worked))) [[likely]]
      return Status::ok;
  }
  return keep_waiting(ready, timeout, output);
}

}  // namespace polyrail::runtime
