// Lets a long wait notice Ctrl-C, with no signal handler of ours.
#pragma once

#include <pthread.h>

#include <csignal>

#include "base/pinned.h"

namespace polyrail::os {

// Holds SIGINT back from this thread while it lives, if the application has a handler for it. The
// signal is then handled as it would have been. With no handler, it ends the process or is ignored.
class InterruptWatch : Pinned {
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

  [[nodiscard]] static bool interrupted() noexcept {
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, SIGINT) == 1;
  }

 private:
  sigset_t before_{};
};

}  // namespace polyrail::os
