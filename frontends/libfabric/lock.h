// The lock of a domain or an event queue.
//
// Under FI_THREAD_DOMAIN the application takes turns in its data transfer calls, but control calls,
// such as registering memory or inserting an address, may still come from any thread at any time.
// So data calls pass a gate, with two plain stores. A control call takes the mutex, shuts the gate,
// and pays for both sides' fences with membarrier. While the gate is shut, everybody takes the
// mutex.
#pragma once

#include <atomic>
#include <mutex>

namespace polyrail::fi {

class Lock {
 public:
  // `shared` says that data calls too may come from several threads at once.
  explicit Lock(bool shared) noexcept;

  // These are for data calls. try_enter() always fails on a shared lock.
  [[gnu::always_inline]] [[nodiscard]] bool try_enter() noexcept {
    inside_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // membarrier makes this a real fence
    // Relaxed: only a data call opens the gate, and it does so under the mutex.
    if (open_.load(std::memory_order_relaxed)) [[likely]]
      return true;
    leave();
    return false;
  }
  // Release: what was done inside comes before the control call that finds the gate empty.
  void leave() noexcept { inside_.store(false, std::memory_order_release); }
  // Gives the result of a call that has entered.
  template <typename Result>
  [[gnu::always_inline]] Result leave_with(Result result) noexcept {
    leave();
    return result;
  }

  void lock() noexcept {
    if (!shared_ && try_enter()) return;
    mutex_.lock();
    by_mutex_ = true;
  }
  void unlock() noexcept {
    if (!by_mutex_) return leave();
    by_mutex_ = false;
    if (gated_ && ++calls_while_shut_ >= calls_before_opening) {
      open_.store(true, std::memory_order_relaxed);
    }
    mutex_.unlock();
  }

  [[nodiscard]] bool shared() const noexcept { return shared_; }

 private:
  friend class ControlGuard;

  // So many turns of the mutex cost about as much as shutting the gate again.
  static constexpr unsigned calls_before_opening = 64;

  void shut_gate() noexcept;

  const bool shared_;
  std::atomic<bool> inside_{false};
  std::atomic<bool> open_{false};
  bool by_mutex_ = false;  // that is how the data call which holds the lock has taken it
  std::mutex mutex_;       // guards what follows
  bool gated_;             // the gate may open
  unsigned calls_while_shut_ = 0;
};

// Holds the lock for a data call.
using Guard = std::lock_guard<Lock>;

// Holds it for a control call.
class ControlGuard {
 public:
  explicit ControlGuard(Lock& lock) noexcept : held_(lock.mutex_) { lock.shut_gate(); }

 private:
  std::lock_guard<std::mutex> held_;
};

}  // namespace polyrail::fi
