// What an Endpoint is: an engine, its rails and its clock, and whose turn it is to drive them.
// turns.cpp hands them between the application and the service thread; waiting.cpp sleeps.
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
#include "engine/completions.h"
#include "engine/engine.h"
#include "os/poller.h"
#include "runtime/gate.h"
#include "runtime/host.h"
#include "runtime/watch.h"

namespace polyrail::runtime {

inline constexpr int passes_between_clock_reads = 64;

class Driver final : Client {
 public:
  // The application's right to use the engine, for the length of one call.
  class Turn : polyrail::Pinned {
   public:
    [[gnu::always_inline]] explicit Turn(Driver& driver, bool locked = false) noexcept
        : driver_(driver), through_gate_(!locked && driver.gate_.try_enter()) {
      if (!through_gate_) [[unlikely]]
        status_ = driver.lock();
    }
    [[gnu::always_inline]] ~Turn() {
      if (!through_gate_) [[unlikely]] {
        if (status_ != Status::forked) driver_.unlock(idle_);
        return;
      }
      driver_.end_gate_turn();
    }

    // ok; or closed, which still gives the right; or forked, which does not.
    [[nodiscard]] Status status() const noexcept { return status_; }
    [[nodiscard]] bool locked() const noexcept { return !through_gate_; }
    // Nothing has changed that a sleeping thread should hear of.
    void was_idle() noexcept { idle_ = true; }

   private:
    Driver& driver_;
    bool through_gate_;
    bool idle_ = false;
    Status status_ = Status::ok;
  };

  Driver(std::shared_ptr<Host> host, const EndpointOptions& options);
  ~Driver() override;

  [[nodiscard]] const os::Birth& birth() const noexcept { return host_->birth; }
  [[nodiscard]] bool belongs_to(const Host& host) const noexcept { return host_.get() == &host; }

  [[nodiscard]] cuda::Gpus& gpus() const noexcept { return host_->gpus; }

  // A turn for the paths that count instructions, and defer no work. False: take a Turn instead.
  [[gnu::always_inline]] [[nodiscard]] bool enter_gate() noexcept { return gate_.try_enter(); }
  void leave_gate() noexcept { gate_.leave(); }
  // For one that may have deferred work after all.
  [[gnu::always_inline]] void end_gate_turn() noexcept {
    if (engine.deferred) [[unlikely]]
      hurry();
    leave_gate();
  }

  // Which express path a send tries first. Relaxed: each hands over to the other.
  [[nodiscard]] bool expects_rdma() const noexcept {
    return expects_rdma_.load(std::memory_order_relaxed);
  }
  void expect_rdma(bool expected) noexcept {
    expects_rdma_.store(expected, std::memory_order_relaxed);
  }

  // These need a turn.
  [[gnu::always_inline]] bool pass(std::size_t appetite) noexcept {
    if (watch_.count_pass()) [[unlikely]]
      return pass_with_chores(appetite);
    return engine.progress(appetite);
  }
  // Closed, with no completion still to come.
  [[nodiscard]] bool is_over() const noexcept { return closed_ && engine.fencing.empty(); }
  [[nodiscard]] const std::deque<rail::Traffic>& traffic() const noexcept { return traffic_; }

  // These take their own.
  // Makes passes until `ready`, which runs in a turn with the tray open. Gives ok, timed_out,
  // closed or forked.
  template <typename Ready>
  Status wait_until(Ready ready, Duration timeout, std::span<Completion> tray = {}) noexcept;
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

  // What the application sleeps on: the rails' sockets, and a bell for completions.
  struct Alarm {
    os::Poller poller;
    os::Bell bell;
    bool armed = false;
    bool rung = false;
  };

  engine::Options open_rails(const EndpointOptions& wanted);
  Status begin_close(bool matches) noexcept;
  bool pass_with_chores(std::size_t appetite) noexcept;

  Status lock() noexcept;
  void unlock(bool idle) noexcept;
  void hurry() noexcept;
  Appointment visit() noexcept override;
  Appointment serve() noexcept;

  Status rest(Turn& turn, Patience& patience, bool worked) noexcept;
  void sleep(Time deadline) noexcept;
  std::optional<Time> arm_rails() noexcept;
  void disarm_rails() noexcept;
  void ring_alarm() noexcept;
  [[nodiscard]] bool alarm_armed() const noexcept { return alarm_ && alarm_->armed; }

  Gate gate_;
  std::atomic<bool> expects_rdma_{false};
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
  bool overdue_ = false;  // the service thread wanted a pass, and found the owner inside
  bool closing_ = false;
  Time tell_of_close_at_ = never;
  bool close_called_ = false;
  bool closed_ = false;
  bool sleeper_ = false;  // a thread sleeps on the rails; any others wait for it
  bool sleeper_rung_ = false;
  os::Bell sleeper_bell_;
  std::condition_variable sleeper_woke_;
  std::unique_ptr<Alarm> alarm_;

 public:
  engine::Engine engine;  // needs a turn
};

template <typename Ready>
Status Driver::wait_until(Ready ready, Duration timeout, std::span<Completion> tray) noexcept {
  Patience patience{.timeout = timeout};
  for (;;) {
    if (patience.yielding) std::this_thread::yield();
    // The mutex is not fair: a thread that has work for every turn would keep all others out.
    for (int i = 0; shared_ && i < 256 && knocking_.load(std::memory_order_relaxed) != 0; ++i) {
      std::this_thread::yield();
    }
    Turn turn(*this, patience.sleepy);
    if (turn.status() == Status::forked) return Status::forked;
    const bool once = turn.locked() || patience.yielding || timeout <= Duration::zero();
    bool worked = false;
    engine::open_tray(engine, tray);
    for (int i = once ? 1 : passes_between_clock_reads; i > 0 && !worked; --i) {
      worked = pass(std::max<std::size_t>(tray.size(), 1));
      if (ready()) return Status::ok;
      os::relax();
    }
    engine::open_tray(engine, {});
    if (const Status status = rest(turn, patience, worked); status != Status::ok) return status;
  }
}

}  // namespace polyrail::runtime
