#include "os/system.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/capability.h>
#include <linux/membarrier.h>
#include <linux/mempolicy.h>
#include <pthread.h>
#include <sched.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <system_error>

#include "base/hash.h"
#include "os/fd.h"
#include "os/signals.h"

namespace polyrail::os {
namespace {

// Asks that this thread may run soon after it wakes, on a core that another thread keeps busy.
// From Linux 6.12 a thread of the normal class may ask for a shorter slice, which lets it preempt
// on waking and gives it no more time overall. Earlier kernels ignore the field.
void prefer_short_turns() noexcept {
  struct Attributes {  // sched_attr, whose kernel header clashes with libc's
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t runtime, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  if (attributes.policy != SCHED_OTHER) return;
  attributes.runtime = 100'000;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

void fill_random(Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t got = getrandom(bytes.data(), bytes.size(), 0);
    if (got < 0 && errno != EINTR) throw_error("cannot get random bytes");
    if (got > 0) bytes = bytes.subspan(got);
  }
}

std::uint64_t random_number() {
  std::uint64_t number = 0;
  fill_random(std::as_writable_bytes(std::span(&number, 1)));
  return number;
}

int node_of(const std::byte* address) noexcept {
  int node = -1;
  return syscall(SYS_get_mempolicy, &node, nullptr, 0, address, MPOL_F_NODE | MPOL_F_ADDR) == 0
             ? node
             : -1;
}

int node_of_device(std::string_view device_class, std::string_view name) {
  const std::string path = fmt::format("/sys/class/{}/{}/device/numa_node", device_class, name);
  const std::optional<std::uint64_t> node = read_number(path.c_str());
  return node ? static_cast<int>(*node) : -1;
}

std::uint64_t total_memory() noexcept {
  struct sysinfo system{};
  if (sysinfo(&system) != 0) return PTRDIFF_MAX;
  return (std::uint64_t{system.totalram} + system.totalswap) * system.mem_unit;
}

std::uint64_t file_size_limit() noexcept {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

// CAP_IPC_LOCK lifts the limit, unless it is held only in a nested user namespace. The first user
// namespace has a fixed inode number.
std::uint64_t locked_memory_limit() noexcept {
  constexpr ino_t first_user_namespace = 0xefff'fffd;
  __user_cap_header_struct whose{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> held{};
  struct stat user_namespace{};
  if (syscall(SYS_capget, &whose, held.data()) == 0 &&
      (held[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0 &&
      stat("/proc/self/ns/user", &user_namespace) == 0 &&
      user_namespace.st_ino == first_user_namespace) {
    return UINT64_MAX;
  }
  rlimit limit{};
  return getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ? UINT64_MAX
                                                                                   : limit.rlim_cur;
}

std::string read_text(const char* path) {
  const Fd file = Fd::open([&] { return ::open(path, O_RDONLY | O_CLOEXEC); });
  std::string text;
  std::array<char, 4096> part{};
  for (ssize_t got = 0; file && (got = ::read(file.get(), part.data(), part.size())) > 0;)
    text.append(part.data(), got);
  return text;
}

std::string read_line(const char* path) {
  const std::string text = read_text(path);
  return text.substr(0, text.find('\n'));
}

std::optional<std::uint64_t> read_number(const char* path) {
  const std::string text = read_text(path);
  std::uint64_t number = 0;
  const bool found =
      std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc{};
  return found ? std::optional(number) : std::nullopt;
}

std::string host_name() {
  utsname names{};
  return ::uname(&names) == 0 ? std::data(names.nodename) : "";
}

std::uint64_t host_hash() {
  struct stat network{};
  ::stat("/proc/thread-self/ns/net", &network);
  const std::string name =
      fmt::format("{} {}", read_line("/proc/sys/kernel/random/boot_id"), network.st_ino);
  return hash64(std::as_bytes(std::span(name)));
}

bool can_fence_all_threads() noexcept {
  return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

bool fence_all_threads() noexcept {
  return syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
}

std::thread start_thread(const char* name, std::string_view failure,
                         std::function<void()> body) try {
  const SignalsBlocked blocked;
  return std::thread([name, run = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    prefer_short_turns();
    run();
  });
} catch (const std::system_error& error) {
  throw Error(Status::out_of_resources, describe_error(failure, error.code().value()));
}

}  // namespace polyrail::os
