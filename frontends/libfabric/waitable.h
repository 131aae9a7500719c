// What queues and counters share: a way to sleep until they have news.
#pragma once

#include <pthread.h>
#include <rdma/fi_eq.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>

#include "base/immovable.h"
#include "descriptor.h"
#include "object.h"

namespace polyrail::fi {

class Waitable : Immovable {
 public:
  virtual ~Waitable() = default;

  // fi_trywait().
  int try_wait() noexcept;
  // Ends every wait that is under way, or else the next. It needs no lock.
  int interrupt() noexcept;
  // Wakes whoever sleeps here, to look again. It needs the lock.
  void announce() noexcept {
    if (armed_) [[unlikely]]
      wake();
  }

 protected:
  using Clock = std::chrono::steady_clock;

  Waitable(Lock& lock, fi_wait_obj kind);

  // These are called with the lock held.

  // Makes progress, and tells whether there is anything that the application has not seen.
  virtual bool has_news() noexcept = 0;
  // Whether the watched descriptors will now be readable by the time of any news.
  virtual bool arm_sources() noexcept { return true; }
  // Whether news can come that nobody rings for.
  [[nodiscard]] virtual bool has_silent_sources() const noexcept { return false; }

  [[nodiscard]] bool sleeps() const noexcept { return static_cast<bool>(bell_); }
  void watch(int descriptor);
  void forget(int descriptor) noexcept;
  // Call it before has_silent_sources() becomes true.
  void expect_silent_sources();
  void control_waiting(int command, void* argument) const;

  // Calls `attempt` until it gives anything but -FI_EAGAIN, the timeout passes, or interrupt() is
  // called; or gives -FI_EINTR after a signal handler has run. A negative timeout never passes.
  // pthread_cancel() unwinds it, so no caller may be noexcept.
  template <typename Attempt>
  auto wait_for(int milliseconds, Attempt attempt) -> decltype(attempt()) {
    if (kind_ == FI_WAIT_NONE) return refuse(FI_EINVAL, "it was opened with FI_WAIT_NONE");
    const Cancellation deferred(PTHREAD_CANCEL_DISABLE);
    Patience patience{.milliseconds = milliseconds,
                      .interruptions = interruptions_answered_,
                      .cancellation = deferred.before};
    for (;;) {
      const auto result = attempt();
      if (result != -FI_EAGAIN) return result;
      if (!rest(patience)) return patience.signalled ? -FI_EINTR : -FI_EAGAIN;
    }
  }
  // A queue gives the same for a signal as for a timeout.
  template <typename Attempt>
  ssize_t wait_for_entry(int milliseconds, Attempt attempt) {
    const ssize_t result = wait_for(milliseconds, attempt);
    return result == -FI_EINTR ? -FI_EAGAIN : result;
  }

  Lock& lock_;

 private:
  // The library's system calls must not be cancelled: only our own sleep can be.
  struct Cancellation : Immovable {
    explicit Cancellation(int state) noexcept { pthread_setcancelstate(state, &before); }
    ~Cancellation() { pthread_setcancelstate(before, nullptr); }

    int before = 0;
  };

  struct Patience {
    int milliseconds = 0;
    std::uint64_t interruptions = 0;
    int cancellation = 0;  // the caller's own state
    bool signalled = false;
    unsigned attempts = 0;
    Clock::time_point start{};
  };

  class Sleeper;

  bool rest(Patience& patience);
  void sleep(Clock::time_point until, Patience& patience);
  bool arm() noexcept;
  void wake() noexcept;

  const fi_wait_obj kind_;
  Descriptor bell_;
  Descriptor tick_;  // a timer, which stands in for silent sources
  Descriptor all_;   // an epoll set: the bell, and what is watched
  bool armed_ = false;
  bool sleeper_ = false;  // a thread sleeps on the descriptor; any others wait for it
  std::condition_variable_any sleeper_woke_;
  std::atomic<std::uint64_t> interruptions_{0};
  std::uint64_t interruptions_answered_ = 0;
};

}  // namespace polyrail::fi
