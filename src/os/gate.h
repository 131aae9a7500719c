// Lets an endpoint's owner in without a mutex or an atomic read-modify-write.
//
// The owner says that it is inside, then looks whether the gate is open. Whoever shuts the gate
// then looks whether the owner is inside. Each needs a fence between its two steps, and the one who
// shuts pays for both, with membarrier. While the gate is shut, everybody takes the mutex.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "os/fork.h"
#include "os/system.h"

namespace polyrail::os {

class Gate {
 public:
  // In a forked child the gate is shut, at no cost to this path.
  [[gnu::always_inline]] [[nodiscard]] bool try_enter() noexcept {
    inside_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // membarrier makes this a real fence
    // The loads are relaxed: only the owner opens the gate, and it does so under the mutex.
    if (open_at_depth_.load(std::memory_order_relaxed) ==
        fork_depth.load(std::memory_order_relaxed)) [[likely]] {
      return true;
    }
    leave();
    return false;
  }

  // The release puts what the owner did inside before a shut() that finds the owner outside.
  void leave() noexcept { inside_.store(false, std::memory_order_release); }

  // The remaining functions need the mutex, which orders their relaxed stores.

  void open(const Birth& birth) noexcept {
    if (usable_) open_at_depth_.store(birth.depth(), std::memory_order_relaxed);
  }

  // The owner shuts the gate by this, with no fence, since it knows that it is outside.
  void shut_own() noexcept { open_at_depth_.store(shut_depth, std::memory_order_relaxed); }

  // Any other thread shuts the gate by this. Returns whether the owner is outside, and will stay
  // there. The exchange is sequentially consistent, so that it comes before the look at `inside_`.
  [[nodiscard]] bool shut() noexcept {
    if (open_at_depth_.exchange(shut_depth) != shut_depth && !fence_all_threads()) {
      // A filter installed since set-up forbids the fence, so the gate stays shut for good. This
      // once, time stands in for it: the owner's store leaves its core in under a microsecond.
      usable_ = false;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    return !inside_.load(std::memory_order_acquire);  // pairs with leave()
  }

 private:
  static constexpr std::uint32_t shut_depth = UINT32_MAX;

  std::atomic<bool> inside_{false};
  std::atomic<std::uint32_t> open_at_depth_{shut_depth};
  bool usable_ = can_fence_all_threads();
};

}  // namespace polyrail::os
