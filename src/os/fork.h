// What fork does to us. A child that kept our sockets open would hide its parent's death from
// every peer, so they close in the child, and objects can tell that they were inherited.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "base/immovable.h"

namespace polyrail::os {

// Grows by one in each child. Only the fork handler writes it, while the child has one thread.
inline std::atomic<std::uint32_t> fork_depth{0};
// Grows by one before each fork and by one after it, so it is odd meanwhile. A fork makes the
// parent's pages copy-on-write too: the next store to one may leave a pin on it behind.
inline std::atomic<std::uint32_t> fork_phase{0};

// Held across fork. The first call installs the handlers.
std::mutex& fork_mutex() noexcept;
// With the mutex held. Passes -1 through; gives -1 and closes `fd` if it cannot be noted.
int close_in_children(int fd) noexcept;
// Keeps errno.
void close_noted(int fd) noexcept;

// For a descriptor that a library owns. It must be open for as long as this exists.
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
