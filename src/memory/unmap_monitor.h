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
#include <mutex>
#include <thread>

#include "base/immovable.h"
#include "memory/change_log.h"
#include "os/poller.h"
#include "os/userfault.h"

namespace polyrail::memory {

class UnmapMonitor : Immovable {
 public:
  // One reader's place in the logs.
  struct Cursor {
    std::uint64_t next_event = 0;
    std::uint64_t next_watch = 0;
    std::uint32_t fork_phase = 0;
  };

  // A mapping can have only one watcher, so all contexts of a process share one. Throws Error.
  static std::shared_ptr<UnmapMonitor> share();

  UnmapMonitor();
  ~UnmapMonitor();

  // Watches one private anonymous mapping for as long as it or the monitor lasts. A watch that is
  // new is logged as a change, since pins may be left from memory that went with no event.
  [[nodiscard]] os::Watch watch(os::Extent mapping) noexcept;

  // With `kept`, catch_up() will now tell of every change to these pages so far. This is a system
  // call.
  [[nodiscard]] os::Watch check(os::Extent pages) const noexcept {
    // Acquire, so that catch_up() cannot load an earlier phase.
    const bool forking = os::fork_phase.load(std::memory_order_acquire) % 2 != 0;
    return forking ? os::Watch::changing : userfault_.check(pages);
  }

  // An edge-triggered watcher of this descriptor hears of each event and each fork. Nobody reads
  // it.
  [[nodiscard]] int news() const noexcept { return news_.descriptor(); }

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
    events_.read(cursor.next_event, apply);
    new_watches_.read(cursor.next_watch, apply);
  }

  // False only if madvise has never discarded any of these pages. The kernel tells of a discard
  // before it happens, and never that it is over, so only the owner of such a page can know that a
  // pin on it will last.
  [[nodiscard]] bool ever_discarded(os::Extent extent) const noexcept;

 private:
  static void tell_of_fork() noexcept;
  void run() noexcept;
  void note(const os::MemoryEvent& event) noexcept;
  void await_end_of(std::uint32_t round) const noexcept;

  os::Birth birth_;
  os::Userfault userfault_;
  os::Bell bell_;
  os::Bell news_;
  std::atomic<bool> stopping_{false};
  // This count is odd while the thread may hold a change that is not in the log, whose munmap has
  // returned already. It starts odd, which keeps anything from being watched before the thread
  // runs.
  std::atomic<std::uint32_t> round_{1};
  ChangeLog events_;  // written by the thread
  std::mutex watching_;
  ChangeLog new_watches_;  // written under `watching_`, which the thread never takes
  std::array<std::atomic<bool>, 16384> discarded_{};  // by block of addresses, wrapping round
  std::thread thread_;
};

}  // namespace polyrail::memory
