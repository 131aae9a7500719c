#include "support/sandbox.h"

#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <cstddef>
#include <cstring>
#include <vector>

#include "support/process.h"

namespace polyrail::test {

void deny_system_calls(std::initializer_list<long> numbers, int error) {
  std::vector<sock_filter> filter;
  filter.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)));
  for (const long number : numbers) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<unsigned>(number), 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | static_cast<unsigned>(error)));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  checked(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
  if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) != 0) {
    throw Skip{std::string("no seccomp filter can be set: ") + std::strerror(errno)};
  }
}

void limit_locked_memory(unsigned long bytes) {
  const rlimit limit{bytes, bytes};
  checked(setrlimit(RLIMIT_MEMLOCK, &limit), "setrlimit");
  __user_cap_header_struct whose{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> held{};
  checked(syscall(SYS_capget, &whose, held.data()), "capget");
  held[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
  checked(syscall(SYS_capset, &whose, held.data()), "capset");
}

void keep_to_one_core() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(checked(sched_getcpu(), "sched_getcpu"), &cores);
  checked(sched_setaffinity(0, sizeof cores, &cores), "sched_setaffinity");
}

}  // namespace polyrail::test
