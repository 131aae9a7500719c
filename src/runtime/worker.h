// What an Endpoint is: an engine, its rails and its clock, and whose turn it is to drive them.
// guards.cpp hands them between the application and the service thread; waiting.cpp sleeps.
#pragma once

#include <polyrail/endpoint.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "cuda/copier.h"
#include "engine/core/completions.h"
#include "engine/progress.h"
#include "os/poller.h"
#include "runtime/gate.h"
#include "runtime/host.h"
#include "runtime/seats.h"
#include "runtime/watch.h"

namespace polyrail::runtime {

inline constexpr int passes_between_clock_reads = 64;

class Worker final : Client {
 public:
  // The application's right to use the engine, for the length of one call.
  class Guard : polyrail::Immovable {
   public:
    [[gnu::always_inline]] explicit Guard(Worker& worker, bool locked = false) noexcept
        : worker_(worker), gate_(&worker.gate_) {
      if (locked || !gate_->try_enter()) [[unlikely]] {
        const Entry entry = worker.enter(locked);
        gate_ = entry.gate;
        status_ = entry.status;
      }
    }
    [[gnu::always_inline]] ~Guard() {
      if (gate_ == nullptr) [[unlikely]] {
        if (status_ != Status::forked) worker_.unlock(idle_);
        return;
      }
      if (worker_.engine.deferred) [[unlikely]]
        worker_.hurry();
      gate_->leave();
    }

    // ok; or closed, which still gives the right; or forked, which does not.
    [[nodiscard]] Status status() const noexcept { return status_; }
    [[nodiscard]] bool locked() const noexcept { return gate_ == nullptr; }
    // Nothing has changed that a sleeping thread should hear of.
    void was_idle() noexcept { idle_ = true; }

   private:
    Worker& worker_;
    Gate* gate_;  // null if it holds the mutex instead
    bool idle_ = false;
    Status status_ = Status::ok;
  };

  Worker(std::shared_ptr<Host> host, const EndpointOptions& options);
  ~Worker() override;

  [[nodiscard]] const os::Birth& birth() const noexcept { return host_->birth; }
  [[nodiscard]] bool belongs_to(const Host& host) const noexcept { return host_.get() == &host; }

  [[nodiscard]] cuda::Gpus& gpus() const noexcept { return host_->gpus; }

  // The owner's turn, with no object for it. If the gate is shut, take a Guard instead.
  [[gnu::always_inline]] [[nodiscard]] bool enter_gate() noexcept { return gate_.try_enter(); }
  // It passes the call's result on, so that nothing has to be kept across a call.
  template <typename Result>
  [[gnu::always_inline]] Result leave_gate(Result result) noexcept {
    if (engine.deferred) [[unlikely]]
      return hurry_and_leave(result);
    gate_.leave();
    return result;
  }

  // These need a guard.
  [[gnu::always_inline]] bool progress(std::size_t budget) noexcept {
    if (watch_.count_pass()) [[unlikely]]
      return progress_with_chores(budget);
    return engine::progress(engine, budget);
  }
  // Closed, with no completion still to come.
  [[nodiscard]] bool is_over() const noexcept { return closed_ && engine.bulk.quiescing.empty(); }
  [[nodiscard]] const std::deque<rail::Traffic>& traffic() const noexcept { return traffic_; }

  // These take their own.
  // Makes passes until `ready`, which runs under a guard with the output array open, and is told
  // whether that turn has made a pass yet. Gives ok, timed_out, closed or forked.
  template <typename Ready>
  Status wait_until(Ready ready, Duration timeout, std::span<Completion> output = {}) noexcept;
  int descriptor();
  Status arm() noexcept;
  Status drain(Duration timeout) noexcept;
  CloseReport close(Duration timeout) noexcept;

 private:
  struct Entry {
    Gate* gate = nullptr;
    Status status = Status::ok;
  };

  struct Patience {
    Duration timeout{};
    Time deadline{};  // 0 until the clock is first read
    Time idle_since{};
    bool sleepy = false;
    bool yielding = false;
  };

  // What the application sleeps on: the rails' sockets, and a bell for completions.
  struct Alarm {
    os::Poller poller;
    os::Bell bell;
    bool armed = false;
    bool rung = false;
  };

  engine::Options open_rails(const EndpointOptions& wanted);
  Status begin_close(bool matches) noexcept;
  bool progress_with_chores(std::size_t budget) noexcept;

  Entry enter(bool locked) noexcept;
  Status lock() noexcept;
  void unlock(bool idle) noexcept;
  void hurry() noexcept;
  template <typename Result>
  [[gnu::noinline]] Result hurry_and_leave(Result result) noexcept {
    hurry();
    gate_.leave();
    return result;
  }
  Appointment visit() noexcept override;
  Appointment serve() noexcept;

  Status rest(Guard& guard, Patience& patience, bool worked) noexcept;
  void give_way(bool yielding) const noexcept;
  void sleep(Time deadline) noexcept;
  std::optional<Time> arm_rails() noexcept;
  void disarm_rails() noexcept;
  void ring_alarm() noexcept;
  [[nodiscard]] bool alarm_armed() const noexcept { return alarm_ && alarm_->armed; }

  Gate gate_;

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
  bool was_parked_ = false;  // the service thread's own

  std::mutex mutex_;      // guards what follows, and the engine while the gate is shut
  Seats seats_;           // of a shared endpoint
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

template <typename Ready>
Status Worker::wait_until(Ready ready, Duration timeout, std::span<Completion> output) noexcept {
  Patience patience{.timeout = timeout};
  for (;;) {
    {
      Guard guard(*this, patience.sleepy);
      if (guard.status() == Status::forked) [[unlikely]]
        return Status::forked;
      const bool once = guard.locked() || patience.yielding || timeout <= Duration::zero();
      bool worked = false;
      const std::size_t room = output.empty() ? 1 : engine::open_output(engine, output);
      if (ready(false)) return Status::ok;
      for (int i = once ? 1 : passes_between_clock_reads; i > 0 && !worked; --i) {
        worked = progress(room);
        if (ready(true)) return Status::ok;
        os::relax();
      }
      if (!output.empty()) engine::close_output(engine);
      if (const Status status = rest(guard, patience, worked); status != Status::ok) return status;
    }
    if (patience.yielding || shared_) give_way(patience.yielding);
  }
}

}  // namespace polyrail::runtime
