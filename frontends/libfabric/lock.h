// The lock of a domain or an event queue. It is built on the library's gate and seats.
//
// Under FI_THREAD_DOMAIN the application takes turns in its data transfer calls, so they all pass
// one gate. Under the other models, a thread that makes many calls in a row gets a gate of its own.
// Control calls, such as registering memory or inserting an address, may come from any thread at
// any time. They take the mutex and shut the gate, and while it is shut everybody takes the mutex.
#pragma once

#include <mutex>

#include "runtime/gate.h"
#include "runtime/seats.h"

namespace polyrail::fi {

class Lock {
 public:
  // `shared` says that data calls too may come from several threads at once.
  explicit Lock(bool shared) noexcept : shared_(shared) {}

  // These are for data calls. One that counts its instructions is compiled twice: once between
  // enter_gate() and leave_gate(), and once under a Guard, for when the gate is shut.
  [[gnu::always_inline]] [[nodiscard]] bool enter_gate() noexcept { return gate_.try_enter(); }
  template <typename Result>
  [[gnu::always_inline]] Result leave_gate(Result result) noexcept {
    gate_.leave();
    return result;
  }
  [[gnu::always_inline]] void lock() noexcept {
    runtime::Gate* const gate = try_enter();
    if (gate == nullptr) [[unlikely]]
      lock_mutex();
    entered_ = gate;
  }
  [[gnu::always_inline]] void unlock() noexcept {
    if (entered_ == nullptr) [[unlikely]]
      return unlock_mutex();
    entered_->leave();
  }

  [[nodiscard]] bool shared() const noexcept { return shared_; }

 private:
  friend class ControlGuard;

  // Gives the gate by which this thread has entered, or null.
  [[gnu::always_inline]] runtime::Gate* try_enter() noexcept {
    if (shared_) return seats_.try_enter();
    return gate_.try_enter() ? &gate_ : nullptr;
  }
  void lock_mutex() noexcept;
  void unlock_mutex() noexcept;
  void vacate_seat() noexcept;
  void shut_gates() noexcept;

  runtime::Gate gate_;  // never opens if the lock is shared
  const bool shared_;
  runtime::Gate* entered_ = nullptr;  // by the Guard that holds the lock; null for the mutex
  const os::Birth birth_;
  std::mutex mutex_;  // guards what follows
  runtime::Seats seats_;
  unsigned calls_while_shut_ = 0;
};

// Holds the lock for a data call.
using Guard = std::lock_guard<Lock>;

// Holds the lock for a control call.
class ControlGuard {
 public:
  explicit ControlGuard(Lock& lock) noexcept : held_(lock.mutex_) { lock.shut_gates(); }

 private:
  std::lock_guard<std::mutex> held_;
};

}  // namespace polyrail::fi
