#include "lock.h"

#include <thread>

namespace polyrail::frontends {
namespace {

// So many turns of the mutex cost about as much as shutting the gate again.
constexpr unsigned calls_before_opening = 64;

}  // namespace

[[gnu::noinline]] void Lock::lock_mutex() noexcept {
  mutex_.lock();
  if (shared_) vacate_seat();
}

[[gnu::noinline]] void Lock::unlock_mutex() noexcept {
  if (shared_) {
    if (os::Gate* const gate = seats_.offer()) {
      open_gate_ = gate;
      gate->open(birth_);
    }
  } else if (++calls_while_shut_ >= calls_before_opening) {
    gate_.open(birth_);
  }
  mutex_.unlock();
}

// claim() would wait by sleeping, where pthread_cancel() could strike. A blocking call leaves its
// gate every few microseconds, so this wait is short.
void Lock::vacate_seat() noexcept {
  while (!seats_.shut()) std::this_thread::yield();
  seats_.claim();
}

void Lock::shut_gates() noexcept {
  if (shared_) return vacate_seat();
  calls_while_shut_ = 0;
  while (!gate_.shut()) std::this_thread::yield();
}

}  // namespace polyrail::frontends
