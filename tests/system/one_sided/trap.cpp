#include "system/one_sided/trap.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <memory>

#include "support/descriptor.h"
#include "system/attach/kernel_model.h"

namespace polyrail::test {
namespace {

Bytes trapped;
std::function<void()> on_touch;
std::atomic<bool> armed = false;

void lift() { mprotect(trapped.data(), trapped.size(), PROT_READ | PROT_WRITE); }

// The fault is synchronous and comes from a copy, so the action is not confined to calls that are
// safe in a signal handler. A fault elsewhere repeats, and then kills.
void on_fault(int, siginfo_t* fault, void*) {
  const bool springs = armed.exchange(false);
  const auto* const address = static_cast<const std::byte*>(fault->si_addr);
  if (address < trapped.data() || address >= trapped.data() + trapped.size()) {
    std::signal(SIGSEGV, SIG_DFL);
    return;
  }
  const int error = errno;
  if (springs) on_touch();
  lift();
  errno = error;
}

}  // namespace

void trap_memcpy(Bytes pages, std::function<void()> action) {
  trapped = pages;
  on_touch = std::move(action);
  armed = true;
  struct sigaction handler{};
  handler.sa_sigaction = on_fault;
  handler.sa_flags = SA_SIGINFO;
  checked(sigaction(SIGSEGV, &handler, nullptr), "sigaction");
  checked(mprotect(pages.data(), pages.size(), PROT_NONE), "mprotect");
}

void trap_attach(const std::function<void()>& action) {
  const auto sprung = std::make_shared<std::atomic<bool>>(false);
  for (const Copy direction : {Copy::read, Copy::write}) {
    before_next(direction, [=] {
      if (!sprung->exchange(true)) action();
    });
  }
}

void remove_traps() {
  armed = false;
  if (!trapped.empty()) lift();
  trap_attach([] {});
}

// The service thread blocks every signal, and a fault that is blocked kills. On a busy machine any
// copy may fall to that thread.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): theirs are reserved names
extern "C" int pthread_sigmask(int how, const sigset_t* wanted, sigset_t* before) noexcept {
  sigset_t mask;
  if (wanted != nullptr) {
    mask = *wanted;
    if (how != SIG_UNBLOCK) sigdelset(&mask, SIGSEGV);
  }
  return reinterpret_cast<decltype(&pthread_sigmask)>(dlsym(RTLD_NEXT, "pthread_sigmask"))(
      how, wanted != nullptr ? &mask : nullptr, before);
}

}  // namespace polyrail::test
