#include "os/seats.h"

#include <algorithm>
#include <new>
#include <thread>
#include <utility>

namespace polyrail::os {
namespace {

// Threads beyond this many always take the mutex.
constexpr std::size_t most_seats = 256;
// Shutting another thread's gate costs microseconds. Where that happens often, a streak has to be
// longer each time, up to this length.
constexpr std::uint32_t longest_streak = 1U << 16U;
constexpr Duration often = std::chrono::milliseconds(10);

}  // namespace

void Seats::claim() noexcept {
  Seat* const seat = favoured_.load(std::memory_order_relaxed);
  if (seat == nullptr) return;
  if (seat->thread == this_thread()) {
    seat->gate.shut_own();
  } else {
    // A call inside the gate is short, unless its thread has lost its core.
    for (int tries = 0; !seat->gate.shut(); ++tries) {
      if (tries < 64) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
    }
    const Time time = now();
    streak_wanted_ = time - std::exchange(interrupted_at_, time) < often
                         ? std::min(2 * streak_wanted_, longest_streak)
                         : least_streak;
    streak_ = 0;
  }
  favoured_.store(nullptr, std::memory_order_relaxed);  // only a hint: the gate decides
}

Gate* Seats::offer() noexcept {
  const void* const self = this_thread();
  if (std::exchange(last_thread_, self) != self) streak_ = 0;
  if (streak_ < streak_wanted_) {
    ++streak_;
    return nullptr;
  }
  auto seat = std::ranges::find(seats_, self, &Seat::thread);
  if (seat == seats_.end()) {
    streak_ = 0;  // if there is no seat, not every call searches for one
    if (count_ == most_seats) return nullptr;
    try {
      seats_.emplace_front().thread = self;
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
    ++count_;
    seat = seats_.begin();
  }
  // The release pairs with try_enter(), which reads the seat's thread without the mutex.
  favoured_.store(&*seat, std::memory_order_release);
  return &seat->gate;
}

bool Seats::shut() noexcept {
  Seat* const seat = favoured_.load(std::memory_order_relaxed);
  return seat == nullptr || seat->gate.shut();
}

}  // namespace polyrail::os
