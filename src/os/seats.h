// Lets one thread at a time use a shared endpoint through a gate, as if it were the owner.
//
// Even a mutex that nobody else wants makes each send wait for the cache miss of the one before.
// But most shared endpoints are used by one thread for long stretches. So a thread that has taken
// many turns in a row gets its gate opened, until another thread takes the mutex and shuts it.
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
    Seat* const seat = favoured_.load(std::memory_order_acquire);  // then its thread
    return seat != nullptr && seat->thread == this_thread() && seat->gate.try_enter();
  }

  // The rest is called with the mutex held.

  // Begins a turn of this thread's: shuts the open gate, and waits for its thread to come out.
  void claim() noexcept;
  // Ends that turn. Once this thread has had enough turns in a row, gives its gate to be opened.
  [[nodiscard]] Gate* offer() noexcept;
  // Shuts the open gate without waiting. Returns whether its thread is outside.
  [[nodiscard]] bool shut() noexcept;

 private:
  // A gate stays its thread's for good. One that was held up just before it knocked may still do so
  // at any time, and must not disturb another's.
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
