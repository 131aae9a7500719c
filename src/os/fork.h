// What fork does to us. A child that kept our sockets open would hide its parent's death from
// every peer, so they close in the child, and objects can tell that they were inherited.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "base/immovable.h"

namespace polyrail::os {

// The depth grows by one in each child. It is relaxed, since only the fork handler writes it, while
// the child has one thread.
inline std::atomic<std::uint32_t> fork_depth{0};
// The phase grows by one before each fork and by one after it, so it is odd meanwhile. A fork makes
// the parent's pages copy-on-write too: the next store to a page may leave a pin behind on the old
// copy.
inline std::atomic<std::uint32_t> fork_phase{0};

// Returns the mutex that is held across fork. The first call installs the handlers.
std::mutex& fork_mutex() noexcept;
// Notes `fd` to be closed in children, and returns it; -1 passes through. If it cannot be noted, it
// is closed and -1 is returned. The caller holds fork_mutex().
int close_in_children(int fd) noexcept;
// Closes a descriptor that close_in_children() has noted, and keeps errno.
void close_noted(int fd) noexcept;

// Has children close a descriptor that another library owns. The descriptor must stay open for as
// long as this object exists.
class ClosedInChildren : Immovable {
 public:
  explicit ClosedInChildren(int fd);
  ~ClosedInChildren();

 private:
  int fd_;
};

// Remembers which process made an object.
class Birth {
 public:
  Birth() noexcept { fork_mutex(); }

  [[nodiscard]] std::uint32_t depth() const noexcept { return depth_; }
  [[nodiscard]] bool inherited() const noexcept {
    return depth_ != fork_depth.load(std::memory_order_relaxed);
  }

 private:
  std::uint32_t depth_ = fork_depth.load(std::memory_order_relaxed);
};

}  // namespace polyrail::os
