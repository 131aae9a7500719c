#include "lock.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <thread>

namespace polyrail::fi {
namespace {

bool membarrier(int command) noexcept { return syscall(SYS_membarrier, command, 0, 0) == 0; }

}  // namespace

Lock::Lock(bool shared) noexcept
    : shared_(shared), gated_(!shared && membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)) {}

void Lock::shut_gate() noexcept {
  calls_while_shut_ = 0;
  if (!open_.exchange(false)) return;
  if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
    // A filter has been installed that forbids it, so the gate stays shut for good. This once, we
    // wait far longer than a store takes to leave its core.
    gated_ = false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  // Acquire: pairs with leave(). A blocking call leaves the gate every few microseconds.
  while (inside_.load(std::memory_order_acquire)) std::this_thread::yield();
}

}  // namespace polyrail::fi
