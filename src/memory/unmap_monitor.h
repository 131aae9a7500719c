// The thread that learns when watched memory loses its pages, and the log that it keeps of that.
//
// A thread in munmap or free() sleeps until the monitor has read its change, with whatever locks it
// holds. So the monitor takes no lock, allocates nothing and waits for nobody: it only writes to a
// ring, which each cache reads before it looks anything up.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>

#include "base/pinned.h"
#include "os/poller.h"
#include "os/userfault.h"

namespace polyrail::memory {

class UnmapMonitor : Pinned {
 public:
  // A reader that falls this many changes behind is told that all memory has changed.
  static constexpr std::uint64_t log_length = 4096;

  // One reader's place in the log.
  struct Cursor {
    std::uint64_t next = 0;
    std::uint32_t fork_phase = 0;
  };

  // A mapping can have only one watcher, so all contexts of a process share one. Throws Error.
  static std::shared_ptr<UnmapMonitor> share();

  UnmapMonitor();
  ~UnmapMonitor();

  // For as long as the mappings or the monitor last. False if they cannot be watched.
  [[nodiscard]] bool watch(os::Extent mappings) const noexcept {
    return userfault_.watch(mappings);
  }

  // Whether catch_up() will now tell of every change so far. If not, another thread's munmap may
  // have freed an address, and ours may have mapped it again. This is a system call.
  [[nodiscard]] bool settled() const noexcept {
    // Acquire, so that catch_up() cannot load an earlier phase.
    return os::fork_phase.load(std::memory_order_acquire) % 2 == 0 && userfault_.settled();
  }

  // Gives `apply` each MemoryChange after `cursor`, with all whose call has returned.
  template <typename Apply>
  void catch_up(Cursor& cursor, Apply apply) const noexcept {
    // Acquire: pairs with the end of a round, to show what that round logged.
    if (const std::uint32_t round = round_.load(std::memory_order_acquire); round % 2 != 0) {
      await_end_of(round);
    }
    // Relaxed: only its value matters. A fork is a discard of everything: the mappings stay.
    const std::uint32_t phase = os::fork_phase.load(std::memory_order_relaxed);
    if (std::exchange(cursor.fork_phase, phase) != phase) {
      apply(os::MemoryChange{.extent = os::all_addresses, .discard = true});
    }
    // Acquire: pairs with note(), to show the slots.
    const std::uint64_t end = logged_.load(std::memory_order_acquire);
    while (cursor.next < end) apply(take(cursor));
  }

  // False only if madvise has never discarded any of these pages. The kernel tells of a discard
  // before it happens, and never that it is over, so only the owner of such a page can know that a
  // pin on it will last.
  [[nodiscard]] bool ever_discarded(os::Extent extent) const noexcept;

 private:
  struct Slot {
    std::atomic<std::uint64_t> begin;
    std::atomic<std::uint64_t> end;
    std::atomic<bool> discard;
  };

  void run() noexcept;
  void note(const os::MemoryChange& change) noexcept;
  void await_end_of(std::uint32_t round) const noexcept;
  os::MemoryChange take(Cursor& cursor) const noexcept;

  os::Birth birth_;
  os::Userfault userfault_;
  os::Bell bell_;
  std::atomic<bool> stopping_{false};
  // Odd while the thread may hold a change that is not in the log, whose munmap has returned
  // already. It starts so, which keeps anything from being watched before the thread runs.
  std::atomic<std::uint32_t> round_{1};
  std::atomic<std::uint64_t> logged_{0};
  std::array<Slot, log_length> log_{};
  std::array<std::atomic<bool>, 16384> discarded_{};  // by block of addresses, wrapping round
  std::thread thread_;
};

}  // namespace polyrail::memory
