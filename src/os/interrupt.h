// Lets a long wait notice Ctrl-C, with no signal handler of ours.
#pragma once

#include <poll.h>
#include <pthread.h>

#include <cerrno>
#include <csignal>

#include "base/immovable.h"
#include "base/time.h"

namespace polyrail::os {

// If the application has a handler for SIGINT, this thread takes the signal only in sleep(), which
// no other signal can interrupt. The kernel gives the signal to the main thread whenever that
// thread can take it.
class InterruptWatch : Immovable {
 public:
  InterruptWatch() noexcept {
    struct sigaction action{};
    sigaction(SIGINT, nullptr, &action);
    sigset_t held;
    sigemptyset(&held);
    if (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) sigaddset(&held, SIGINT);
    pthread_sigmask(SIG_BLOCK, &held, &before_);
  }
  ~InterruptWatch() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

  // Sleeps for `time`, which must be under a second. Returns whether the handler has run.
  [[nodiscard]] bool sleep(Duration time) const noexcept {
    sigset_t others;
    sigfillset(&others);
    if (sigismember(&before_, SIGINT) == 0) sigdelset(&others, SIGINT);
    const timespec length{.tv_sec = 0, .tv_nsec = time.count()};
    return ppoll(nullptr, 0, &length, &others) < 0 && errno == EINTR;
  }

 private:
  sigset_t before_{};
};

}  // namespace polyrail::os
