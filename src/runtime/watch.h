// How the service thread notices that an endpoint's owner has stopped making progress: it looks at
// a count of passes now and then. It looks often only while peers wait for an owner that makes only
// a pass now and then.
//
// Work that was promised soon is guarded by a timer instead, which the owner keeps putting off for
// as long as it polls. A look that interrupts the owner costs several times as much as that.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "base/time.h"

namespace polyrail::runtime {

class Watch {
 public:
  // The endpoint's owner calls the functions up to note_demand(). The counts are relaxed: they are
  // hints, and one that is late is seen at the next look.

  // Returns whether the pass should also do the chores: the clock, idle sockets and timers.
  [[nodiscard]] bool count_pass() noexcept {
    const std::uint64_t count = passes() + 1;
    passes_.store(count, std::memory_order_relaxed);
    return count >= chores_at_.load(std::memory_order_relaxed);
  }
  void request_chores() noexcept { chores_at_.store(0, std::memory_order_relaxed); }
  void chores_done() noexcept {
    chores_at_.store(passes() + passes_per_chores, std::memory_order_relaxed);
  }

  // Returns whether hurry() would tell nothing new. If the service thread has just cleared the
  // flag, it sets the timer again.
  [[nodiscard]] bool is_hurried() const noexcept {
    return hurried_.load(std::memory_order_relaxed) &&
           hurried_after_.load(std::memory_order_relaxed) == passes();
  }
  // Notes that a call has left work. This and put_off() give the time to set the timer to, if any.
  [[nodiscard]] std::optional<Time> hurry(Time now) noexcept {
    hurried_after_.store(passes(), std::memory_order_relaxed);
    // After an expiry, the service thread may have replaced our time with an earlier one.
    if (!hurried_.load(std::memory_order_relaxed)) put_off_at_ = {};
    hurried_.store(true, std::memory_order_relaxed);
    brisk_until_.store(now + relaxed_period, std::memory_order_relaxed);
    return put_off(now);
  }
  [[nodiscard]] std::optional<Time> put_off(Time now) noexcept {
    if (now < put_off_at_ || !is_brisk(now)) return std::nullopt;
    put_off_at_ = now + (timer_period * 3 / 4);
    return now + timer_period;
  }

  // Whoever drives the engine calls this when a peer has needed a pass. It is a hint, so relaxed.
  void note_demand() noexcept { demanded_.store(true, std::memory_order_relaxed); }

  // The service thread calls the remaining functions.

  struct Finding {
    bool away = false;            // the owner has made no pass for long enough
    std::optional<Time> timer{};  // to be set
  };
  // `expired` says that the timer has.
  [[nodiscard]] Finding look(Time now, bool expired) noexcept {
    Finding finding;
    if (expired) {
      const bool hurried = hurried_.exchange(false, std::memory_order_relaxed);
      finding.away = hurried && hurried_after_.load(std::memory_order_relaxed) == passes();
      if (hurried || is_brisk(now)) finding.timer = now + brisk_period;
    }
    if (now < (expired ? looked_at_ + keen_period : look_at_)) return finding;
    const std::uint64_t made = passes() - seen_;
    restart(now, made <= static_cast<std::uint64_t>((now - looked_at_) / keen_period));
    finding.away |= made == 0;
    return finding;
  }
  // `sparse` says that the owner's passes may be far apart.
  void restart(Time now, bool sparse) noexcept {
    if (demanded_.exchange(false, std::memory_order_relaxed)) demanded_until_ = now + demand_memory;
    seen_ = passes();
    looked_at_ = now;
    look_at_ = now + relaxed_period;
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
  [[nodiscard]] std::uint64_t passes() const noexcept {
    return passes_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] bool is_brisk(Time now) const noexcept {
    return now < brisk_until_.load(std::memory_order_relaxed);
  }

  static constexpr std::uint32_t passes_per_chores = 1024;
  // A held frame has to leave within about 1 ms.
  static constexpr Duration timer_period = std::chrono::microseconds(880);
  static constexpr Duration brisk_period = std::chrono::microseconds(400);
  static constexpr Duration keen_period = std::chrono::microseconds(100);
  static constexpr Duration demand_memory = std::chrono::milliseconds(50);
  static constexpr Duration relaxed_period = std::chrono::milliseconds(5);

  std::atomic<std::uint64_t> passes_{0};
  std::atomic<std::uint64_t> chores_at_{0};
  std::atomic<std::uint64_t> hurried_after_{0};  // so many passes
  std::atomic<Time> brisk_until_{};
  Time put_off_at_{};  // only the owner uses it
  std::atomic<bool> hurried_{false};
  std::atomic<bool> demanded_{false};

  std::uint64_t seen_ = 0;
  Time looked_at_{};
  Time demanded_until_{};
  Time calm_until_{};
  Time look_at_{};
};

}  // namespace polyrail::runtime
