// Keeps the application's signals away from our threads.
#pragma once

#include <pthread.h>

#include <csignal>

#include "base/immovable.h"

namespace polyrail::os {

// A new thread inherits its mask, so it is never open to signals, even for a moment.
class SignalsBlocked : Immovable {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace polyrail::os
