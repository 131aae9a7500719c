// Notices a fork that has bypassed the handlers of pthread_atfork, as _Fork and a raw clone do. Any
// fork write-protects all private pages, so the next store to a page of our own takes a fault.
#pragma once

#include "base/immovable.h"

namespace polyrail::memory {

class ForkCanary : Immovable {
 public:
  ForkCanary();  // throws Error
  ~ForkCanary();

  // Whether there may have been a fork since the last call. It takes two system calls.
  [[nodiscard]] bool saw_a_fork() noexcept;

 private:
  void* page_;
};

}  // namespace polyrail::memory
