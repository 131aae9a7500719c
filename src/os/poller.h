// One epoll set for all of an endpoint's sockets, and the other things that a thread sleeps on.
#pragma once

#include <poll.h>

#include <cstdint>
#include <span>

#include "base/time.h"
#include "os/fd.h"

namespace polyrail::os {

class Watcher {
 public:
  // A watcher only takes note here: it must not add or remove descriptors, nor destroy a watcher.
  virtual void on_ready(std::uint32_t events) noexcept = 0;

 protected:
  ~Watcher() = default;
};

class Poller {
 public:
  Poller();  // throws Error

  // `watcher` may be null in a set that is never dispatched. On failure add() returns false and
  // sets errno.
  [[nodiscard]] bool add(int fd, std::uint32_t events, Watcher* watcher) const noexcept;
  // Closing a descriptor is not enough: a child between fork and exec keeps its registration alive.
  void remove(int fd) const noexcept;
  // Tells the watchers of whatever is ready now. Returns whether anything was.
  bool dispatch() const noexcept;

  // The descriptor is readable while dispatch() has something to tell.
  [[nodiscard]] int descriptor() const noexcept { return epoll_.get(); }

 private:
  Fd epoll_;
};

// Wakes a thread of this process. It is readable from ring() until clear().
class Bell {
 public:
  Bell();  // throws Error

  void ring() const noexcept;
  void clear() const noexcept;
  [[nodiscard]] int descriptor() const noexcept { return event_.get(); }

 private:
  Fd event_;
};

// Wakes a thread at a time that another thread can put off, without waking it.
class Timer {
 public:
  Timer();  // throws Error

  // Replaces the earlier time, also one that has passed.
  void set(Time at) const noexcept;
  // Returns whether the time has passed. The descriptor is readable from then until this call.
  [[nodiscard]] bool take() const noexcept;
  [[nodiscard]] int descriptor() const noexcept { return timer_.get(); }

 private:
  Fd timer_;
};

// Sleeps until one of `fds` is ready, `deadline` passes or a signal is handled.
void sleep_until(std::span<pollfd> fds, Time deadline) noexcept;

}  // namespace polyrail::os
