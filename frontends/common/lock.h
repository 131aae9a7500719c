// The lock of a front end's object. It is built on os::Gate and os::Seats.
//
// Where the application takes turns in its data transfer calls, they all pass one gate. Where it
// does not, a thread that makes many calls in a row gets a gate of its own.
// Control calls, such as registering memory or inserting an address, may come from any thread at
// any time. They take the mutex and shut the gate, and while it is shut everybody takes the mutex.
#pragma once

#include <mutex>

#include "os/gate.h"
#include "os/seats.h"

namespace polyrail::frontends {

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
    const bool entered = shared_ ? seats_.try_enter() : gate_.try_enter();
    if (!entered) [[unlikely]]
      lock_mutex();
    holds_mutex_ = !entered;
  }
  [[gnu::always_inline]] void unlock() noexcept {
    if (holds_mutex_) [[unlikely]]
      return unlock_mutex();
    open_gate_->leave();
  }

  [[nodiscard]] bool shared() const noexcept { return shared_; }

 private:
  friend class ControlGuard;

  void lock_mutex() noexcept;
  void unlock_mutex() noexcept;
  void vacate_seat() noexcept;
  void shut_gates() noexcept;

  os::Gate gate_;  // never opens if the lock is shared
  const bool shared_;
  // Whoever holds the lock may use these two.
  bool holds_mutex_ = false;
  os::Gate* open_gate_ = &gate_;  // the one that was opened last
  const os::Birth birth_;
  std::mutex mutex_;  // guards what follows
  os::Seats seats_;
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

}  // namespace polyrail::frontends
