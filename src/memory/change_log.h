// A ring of changes to memory, with one writer at a time and any number of readers. Nobody takes a
// lock or waits.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "os/userfault.h"

namespace polyrail::memory {

class ChangeLog {
 public:
  // A reader that falls this many changes behind is told that all memory has changed.
  static constexpr std::uint64_t length = 4096;

  void add(const os::MemoryChange& change) noexcept {
    const std::uint64_t index = logged_.load(std::memory_order_relaxed);  // we are its only writer
    Slot& slot = slots_[index % length];
    // Release: a reader that sees any of these also sees the count that says its slot is reused.
    slot.begin.store(change.extent.begin, std::memory_order_release);
    slot.end.store(change.extent.end, std::memory_order_release);
    slot.discard.store(change.discard, std::memory_order_release);
    logged_.store(index + 1, std::memory_order_release);  // pairs with read()
  }

  // Gives `apply` each change from number `next` on, and moves `next` past them.
  template <typename Apply>
  void read(std::uint64_t& next, Apply apply) const noexcept {
    // Acquire: pairs with add(), to show the slots.
    const std::uint64_t end = logged_.load(std::memory_order_acquire);
    while (next < end) apply(take(next));
  }

 private:
  struct Slot {
    std::atomic<std::uint64_t> begin;
    std::atomic<std::uint64_t> end;
    std::atomic<bool> discard;
  };

  os::MemoryChange take(std::uint64_t& next) const noexcept {
    const Slot& slot = slots_[next % length];
    // Acquire, all four: they pair with add().
    const os::MemoryChange change{.extent = {slot.begin.load(std::memory_order_acquire),
                                             slot.end.load(std::memory_order_acquire)},
                                  .discard = slot.discard.load(std::memory_order_acquire)};
    const std::uint64_t logged = logged_.load(std::memory_order_acquire);
    if (logged - next++ < length) return change;
    next = logged;
    return {.extent = os::all_addresses};
  }

  std::atomic<std::uint64_t> logged_{0};
  std::array<Slot, length> slots_{};
};

}  // namespace polyrail::memory
