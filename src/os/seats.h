// Lets one thread at a time use a shared endpoint through a gate, as if it were the owner.
//
// Even a mutex that nobody else wants makes each send wait for the cache miss of the one before.
// But most shared endpoints are used by one thread for long stretches. So a thread that has made
// many calls in a row gets its gate opened, until another thread takes the mutex and shuts it.
#pragma once

#include <atomic>
#include <cstdint>
#include <forward_list>

#include "base/time.h"
#include "os/gate.h"

namespace polyrail::os {

class Seats {
 public:
  // Returns whether this thread has entered by its gate. If not, it has to take the mutex.
  [[gnu::always_inline]] [[nodiscard]] bool try_enter() noexcept {
    // The acquire pairs with offer(), so that the seat's thread is visible.
    Seat* const seat = favoured_.load(std::memory_order_acquire);
    return seat != nullptr && seat->thread == this_thread() && seat->gate.try_enter();
  }

  // The remaining functions need the mutex, which orders their relaxed use of `favoured_`.

  // Begins a call of this thread's: shuts the open gate, and waits for its thread to come out.
  void claim() noexcept;
  // Ends that call. Once this thread has made enough calls in a row, it returns the thread's gate,
  // for the caller to open.
  [[nodiscard]] Gate* offer() noexcept;
  // Shuts the open gate without waiting. Returns whether its thread is outside.
  [[nodiscard]] bool shut() noexcept;

 private:
  // A gate belongs to its thread for good. A thread that was held up just before it tried its gate
  // may still do so at any time, and must not disturb another thread's gate.
  struct Seat {
    const void* thread = nullptr;
    Gate gate;
  };

  static constexpr std::uint32_t least_streak = 128;

  // Unlike std::this_thread::get_id(), this makes no call.
  static const void* this_thread() noexcept { return __builtin_thread_pointer(); }

  std::atomic<Seat*> favoured_{nullptr};
  std::forward_list<Seat> seats_;
  std::size_t count_ = 0;
  const void* last_thread_ = nullptr;
  std::uint32_t streak_ = 0;
  std::uint32_t streak_wanted_ = least_streak;
  Time interrupted_at_{};
};

}  // namespace polyrail::os
