// How the service thread notices that an endpoint's owner has stopped making progress: it looks at
// a count of passes now and then. It looks often only while work waits that was promised soon, or
// while peers wait for an owner that makes only a pass now and then.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/time.h"

namespace polyrail::runtime {

class Watch {
 public:
  // The endpoint's owner calls the next four functions. The counts are relaxed: they are hints, and
  // one that is late is seen at the next look.

  // Returns whether the pass should also do the chores: the clock, idle sockets and timers.
  [[nodiscard]] bool count_pass() noexcept {
    const std::uint64_t passes = passes_.load(std::memory_order_relaxed) + 1;
    passes_.store(passes, std::memory_order_relaxed);
    return passes >= chores_at_.load(std::memory_order_relaxed);
  }
  void request_chores() noexcept { chores_at_.store(0, std::memory_order_relaxed); }
  void chores_done() noexcept {
    chores_at_.store(passes_.load(std::memory_order_relaxed) + passes_per_chores,
                     std::memory_order_relaxed);
  }

  // Returns whether the service thread has to be summoned. The store and the last load are
  // sequentially consistent with look(): either we see that the thread has stopped being brisk, or
  // it sees our request. The first load is relaxed, since it only spares a repeated request.
  [[nodiscard]] bool hurry() noexcept {
    if (hurried_.load(std::memory_order_relaxed)) return false;
    hurried_.store(true);
    return !brisk_.load();
  }

  // Whoever drives the engine calls this when a peer has needed a pass. It is a hint, so relaxed.
  void note_demand() noexcept { demanded_.store(true, std::memory_order_relaxed); }

  // The service thread calls the remaining functions.

  // Returns whether a whole period has gone by without a pass.
  [[nodiscard]] bool look(Time now) noexcept {
    if (now >= brisk_until_) brisk_.store(false);
    if (hurried_.exchange(false)) {
      brisk_until_ = now + relaxed_period;
      brisk_.store(true);
      if (look_at_ > now + brisk_period) restart(now, false);
    }
    if (now < look_at_) return false;
    const std::uint64_t passes = passes_.load(std::memory_order_relaxed) - seen_;
    restart(now, passes <= static_cast<std::uint64_t>((now - looked_at_) / keen_period));
    return passes == 0;
  }

  // `sparse` says that the owner's passes may be far apart.
  void restart(Time now, bool sparse) noexcept {
    if (demanded_.exchange(false, std::memory_order_relaxed)) demanded_until_ = now + demand_memory;
    seen_ = passes_.load(std::memory_order_relaxed);
    looked_at_ = now;
    look_at_ = now + (now < brisk_until_ ? brisk_period : relaxed_period);
    if (sparse && now < demanded_until_ && now >= calm_until_) look_at_ = now + keen_period;
    request_chores();  // for an owner that polls only rarely
  }

  // The owner was found inside a call. Its passes are then long, and not far apart.
  void note_inside(Time now) noexcept {
    calm_until_ = now + demand_memory;
    restart(now, false);
  }

  [[nodiscard]] Time next_look() const noexcept { return look_at_; }

 private:
  static constexpr std::uint32_t passes_per_chores = 1024;
  // It can take two periods to notice, and a held frame has to leave within about 1 ms.
  static constexpr Duration brisk_period = std::chrono::microseconds(400);
  static constexpr Duration keen_period = std::chrono::microseconds(100);
  static constexpr Duration demand_memory = std::chrono::milliseconds(50);
  static constexpr Duration relaxed_period = std::chrono::milliseconds(5);

  std::atomic<std::uint64_t> passes_{0};
  std::atomic<std::uint64_t> chores_at_{0};
  std::atomic<bool> hurried_{false};
  std::atomic<bool> brisk_{false};
  std::atomic<bool> demanded_{false};

  std::uint64_t seen_ = 0;
  Time looked_at_{};
  Time demanded_until_{};
  Time calm_until_{};
  Time look_at_{};
  Time brisk_until_{};
};

}  // namespace polyrail::runtime
