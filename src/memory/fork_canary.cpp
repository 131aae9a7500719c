#include "memory/fork_canary.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/address_space.h"
#include "os/fd.h"

namespace polyrail::memory {

ForkCanary::ForkCanary()
    : page_(::mmap(nullptr, os::page_bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                   -1, 0)) {
  if (page_ == MAP_FAILED) os::throw_error("cannot map a page for the registration cache");
  // In a huge page, a store to a neighbour could take the fault for us.
  ::madvise(page_, os::page_bytes(), MADV_NOHUGEPAGE);
}

ForkCanary::~ForkCanary() { ::munmap(page_, os::page_bytes()); }

// A sanitizer's own stores could fault too, so none sees these calls.
__attribute__((no_sanitize("address", "thread"))) bool ForkCanary::saw_a_fork() noexcept {
  rusage before{};
  rusage after{};
  ::syscall(SYS_getrusage, RUSAGE_THREAD, &before);
  *static_cast<volatile char*>(page_) = 1;
  ::syscall(SYS_getrusage, RUSAGE_THREAD, &after);
  return after.ru_minflt != before.ru_minflt || after.ru_majflt != before.ru_majflt;
}

}  // namespace polyrail::memory
