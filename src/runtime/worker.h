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

  // The remaining public functions take their own guards. wait_for() makes passes until a wait is
  // over, and gives ok, timed_out, closed or forked. Under each guard it calls these members of
  // `wait`:
  //   begin()    comes first, and returns whether the wait is over.
  //   budget()   gives how many messages a pass may deliver.
  //   is_over()  follows each pass.
  //   pause()    comes last, unless the wait is over.
  template <typename Wait>
  Status wait_for(Wait wait, Duration timeout) noexcept;
  // Waits until `ready` returns true. It runs under a guard, and is told whether a pass has been
  // made under that guard yet.
  template <typename Ready>
  Status wait_until(Ready ready, Duration timeout) noexcept;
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

  // The application sleeps on an alarm, which joins the rails' sockets and a bell for news.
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
  void set_timer(std::optional<Time> at) const noexcept;
  template <typename Result>
  [[gnu::noinline]] Result hurry_and_leave(Result result) noexcept {
    hurry();
    open_gate_->leave();
    return result;
  }
  Appointment visit() noexcept override;
  Appointment serve() noexcept;

  template <typename Wait>
  bool spin(Wait& wait, int passes, bool& worked) noexcept;
  template <typename Wait>
  Status keep_waiting(Wait wait, Duration timeout) noexcept;
  Status rest(Guard& guard, Patience& patience, bool worked) noexcept;
  void give_way(bool yielding) const noexcept;
  void sleep(Time deadline) noexcept;
  Time arm_each_rail(Time now) noexcept;
  std::optional<Time> arm_rails() noexcept;
  void disarm_rails() noexcept;
  [[nodiscard]] bool has_news() const noexcept;
  void ring_alarm() noexcept;
  [[nodiscard]] bool alarm_armed() const noexcept { return alarm_ && alarm_->armed; }

  os::Gate gate_;
  os::Gate* open_gate_ = &gate_;  // the one that was opened last; needs a guard

  Watch watch_;
  os::Timer timer_;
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
template <typename Wait>
[[gnu::always_inline]] inline bool Worker::spin(Wait& wait, int passes, bool& worked) noexcept {
  if (wait.begin()) return true;
  for (; passes > 0 && !worked; --passes) {
    worked = progress(wait.budget());
    if (wait.is_over()) return true;
    os::pace();
  }
  wait.pause();
  return false;
}

template <typename Wait>
[[gnu::noinline]] Status Worker::keep_waiting(Wait wait, Duration timeout) noexcept {
  Patience patience{.timeout = timeout};
  for (;;) {
    {
      Guard guard(*this, patience.sleepy);
      if (guard.status() == Status::forked) return Status::forked;
      const bool once = guard.locked() || patience.yielding || timeout <= Duration::zero();
      bool worked = false;
      if (spin(wait, once ? 1 : passes_between_clock_reads, worked)) return Status::ok;
      if (const Status status = rest(guard, patience, worked); status != Status::ok) return status;
    }
    if (patience.yielding || shared_) give_way(patience.yielding);
  }
}

// Most waits end before the clock has to be read.
template <typename Wait>
[[gnu::always_inline]] inline Status Worker::wait_for(Wait wait, Duration timeout) noexcept {
  if (timeout > Duration::zero() && enter_gate()) [[likely]] {
    bool worked = false;
    if (leave_gate(spin(wait, passes_between_clock_reads, worked))) [[likely]]
      return Status::ok;
  }
  return keep_waiting(wait, timeout);
}

template <typename Ready>
Status Worker::wait_until(Ready ready, Duration timeout) noexcept {
  struct Wait {
    Ready ready;

    bool begin() { return ready(false); }
    static std::size_t budget() { return 1; }
    bool is_over() { return ready(true); }
    static void pause() {}
  };
  return keep_waiting(Wait{ready}, timeout);
}

}  // namespace polyrail::runtime
