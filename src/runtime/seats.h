// Lets one thread at a time use a shared endpoint through a gate, as if it were the owner.
//
// Even a mutex that nobody else wants makes each send wait for the cache miss of the one before.
// But most shared endpoints are used by one thread for long stretches. So a thread that has taken
// many turns in a row gets its gate opened, until another thread takes the mutex and shuts it.
#pragma once

#include <atomic>
#include <cstdint>
#include <forward_list>
#include <thread>

#include "base/time.h"
#include "runtime/gate.h"

namespace polyrail::runtime {

class Seats {
 public:
  // Gives the gate by which this thread has entered, or null if it has to take the mutex.
  [[gnu::always_inline]] [[nodiscard]] Gate* try_enter() noexcept {
    Seat* const seat = favoured_.load(std::memory_order_acquire);  // then its thread
    const bool ours = seat != nullptr && seat->thread == std::this_thread::get_id();
    return ours && seat->gate.try_enter() ? &seat->gate : nullptr;
  }

  // The rest is called with the mutex held.

  // Begins a turn of this thread's: shuts the open gate, and waits for its thread to come out.
  void claim() noexcept;
  // Ends that turn, and opens this thread's gate if it has had enough turns in a row.
  void offer(const os::Birth& birth) noexcept;
  // Shuts the open gate without waiting. Returns whether its thread is outside.
  [[nodiscard]] bool shut() noexcept;

 private:
  // A gate stays its thread's for good. One that was held up just before it knocked may still do so
  // at any time, and must not disturb another's.
  struct Seat {
    std::thread::id thread;
    Gate gate;
  };

  static constexpr std::uint32_t least_streak = 128;

  std::atomic<Seat*> favoured_{nullptr};
  std::forward_list<Seat> seats_;
  std::size_t count_ = 0;
  std::thread::id last_thread_;
  std::uint32_t streak_ = 0;
  std::uint32_t streak_wanted_ = least_streak;
  Time interrupted_at_{};
};

}  // namespace polyrail::runtime
