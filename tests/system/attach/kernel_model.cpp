#include "system/attach/kernel_model.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstring>
#include <utility>
#include <vector>

namespace polyrail::test {
namespace {

// Anything shorter is a probe.
constexpr std::size_t least_payload = 4096;

// Shared between the processes.
struct Yama {
  struct Relation {
    std::atomic<pid_t> target;
    std::atomic<long> ptracer;
  };
  std::atomic<std::size_t> count;
  std::array<Relation, 64> relations;  // a later one replaces an earlier
};

struct Hook {
  std::function<void()> action;
  std::atomic<bool> armed;
};

Yama* yama = nullptr;
std::array<Hook, 2> hooks;
std::atomic<std::size_t> copy_limit{SIZE_MAX};

long ptracer_of(pid_t target) {
  for (std::size_t i = yama->count; i-- > 0;) {
    if (yama->relations.at(i).target == target) return yama->relations.at(i).ptracer;
  }
  return 0;
}

bool may_attach(pid_t target) {
  if (yama == nullptr || target == getpid()) return true;
  const long ptracer = ptracer_of(target);
  return ptracer == getppid() || ptracer == getpid() ||
         ptracer == static_cast<long>(PR_SET_PTRACER_ANY);
}

ssize_t copy(Copy direction, pid_t target, const iovec* local, unsigned long local_count,
             const iovec* remote, unsigned long remote_count, unsigned long flags) {
  if (!may_attach(target)) {
    errno = EPERM;
    return -1;
  }
  std::vector<iovec> parts(local, local + local_count);
  std::size_t total = 0;
  for (iovec& part : parts) {
    part.iov_len = std::min(part.iov_len, copy_limit - total);
    total += part.iov_len;
  }
  Hook& hook = hooks.at(static_cast<std::size_t>(direction));
  if (total >= least_payload && hook.armed.exchange(false)) std::exchange(hook.action, {})();
  return syscall(direction == Copy::read ? SYS_process_vm_readv : SYS_process_vm_writev, target,
                 parts.data(), local_count, remote, remote_count, flags);
}

}  // namespace

void enforce_yama() {
  yama =
      new (mmap(nullptr, sizeof(Yama), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
          Yama;
}

long named_ptracer() { return ptracer_of(getpid()); }

void before_next(Copy direction, std::function<void()> action) {
  Hook& hook = hooks.at(static_cast<std::size_t>(direction));
  hook.action = std::move(action);
  hook.armed = true;
}

void limit_copies_to(std::size_t bytes) { copy_limit = bytes; }

// The C library's headers give these parameters reserved names.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ssize_t process_vm_readv(pid_t target, const iovec* local, unsigned long local_count,
                         const iovec* remote, unsigned long remote_count,
                         unsigned long flags) noexcept {
  return copy(Copy::read, target, local, local_count, remote, remote_count, flags);
}

ssize_t process_vm_writev(pid_t target, const iovec* local, unsigned long local_count,
                          const iovec* remote, unsigned long remote_count,
                          unsigned long flags) noexcept {
  return copy(Copy::write, target, local, local_count, remote, remote_count, flags);
}

int prctl(int option, ...) noexcept {
  std::va_list list;
  va_start(list, option);
  std::array<long, 4> arguments{};
  for (long& argument : arguments) argument = va_arg(list, long);
  va_end(list);
  if (yama == nullptr || option != PR_SET_PTRACER) {
    return static_cast<int>(
        syscall(SYS_prctl, option, arguments[0], arguments[1], arguments[2], arguments[3]));
  }
  Yama::Relation& relation = yama->relations.at(yama->count++);
  relation.ptracer = arguments[0];
  relation.target = getpid();
  syscall(SYS_prctl, option, arguments[0], 0, 0, 0);  // for a kernel that has the real one
  return 0;
}

int open(const char* path, int flags, ...) {
  std::va_list list;
  va_start(list, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(list, mode_t) : 0;
  va_end(list);
  if (yama != nullptr && std::strcmp(path, "/proc/sys/kernel/yama/ptrace_scope") == 0) {
    const int file = memfd_create("ptrace_scope", MFD_CLOEXEC);
    return pwrite(file, "1\n", 2, 0) == 2 ? file : -1;
  }
  return reinterpret_cast<decltype(&open)>(dlsym(RTLD_NEXT, "open"))(path, flags, mode);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace polyrail::test
