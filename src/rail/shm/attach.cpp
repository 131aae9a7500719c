#include "rail/shm/attach.h"

#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "os/system.h"

namespace polyrail::rail::shm {
namespace {

// Returns 0 or errno. A call may stop short at a page's edge; the next one then says why.
int copy(decltype(&process_vm_readv) call, pid_t pid, ConstBytes local, std::uint64_t remote) {
  while (!local.empty()) {
    // NOLINTNEXTLINE(*-const-cast): iovec has no const form
    const iovec here{.iov_base = const_cast<std::byte*>(local.data()), .iov_len = local.size()};
    // NOLINTNEXTLINE(*-no-int-to-ptr): an address in another process
    const iovec there{.iov_base = reinterpret_cast<void*>(remote), .iov_len = local.size()};
    const ssize_t moved = call(pid, &here, 1, &there, 1, 0);
    if (moved <= 0) return moved < 0 ? errno : EFAULT;
    local = local.subspan(moved);
    remote += moved;
  }
  return 0;
}

// Device memory and secret memory cannot be attached, and the kernel may be short of memory.
bool lasts(int error) { return error != EFAULT && error != ENOMEM; }

}  // namespace

// The flags here are hints that carry no data, so relaxed order will do.
void Attach::probe() noexcept {
  if (connection_.pid() == 0) {
    read_error_ = EACCES;
    return;
  }
  const Side& peer = connection_.peer();
  std::uint64_t value = 0;
  read_error_ = copy(process_vm_readv, connection_.pid(), std::as_bytes(std::span(&value, 1)),
                     peer.probe_address.load(std::memory_order_relaxed));
  if (read_error_ == 0 && value != peer.probe_value.load(std::memory_order_relaxed)) {
    read_error_ = EACCES;
  }
  if (read_error_ == EPERM) connection_.own().was_refused.store(1, std::memory_order_relaxed);
}

// In Yama's scope 1 only ancestors may attach. Naming our parent admits its other descendants.
void Attach::overcome_yama(bool may_name_ptracer) {
  const Side& peer = connection_.peer();
  if (!considered_inviting_ && peer.was_refused.load(std::memory_order_relaxed) != 0) {
    considered_inviting_ = true;
    const pid_t parent = getppid();  // an orphan's is init, which would admit everybody
    if (may_name_ptracer && connection_.pid() != 0 && parent > 1 &&
        os::read_line("/proc/sys/kernel/yama/ptrace_scope") == "1" &&
        prctl(PR_SET_PTRACER, parent, 0, 0, 0) == 0) {
      connection_.own().has_invited.store(1, std::memory_order_relaxed);
    }
  }
  if (read_error_ == EPERM && !probed_again_ &&
      peer.has_invited.load(std::memory_order_relaxed) != 0) {
    probed_again_ = true;
    probe();
  }
}

std::string Attach::why_not() const {
  if (read_error_ == 0) return "the kernel could not pin a buffer";
  if (read_error_ == EACCES) return "the peer is another user's, or in another pid namespace";
  return os::describe_error("process_vm_readv", read_error_) +
         " (see kernel.yama.ptrace_scope and the seccomp profile)";
}

bool Attach::read(Bytes local, std::uint64_t remote) noexcept {
  const int error = copy(process_vm_readv, connection_.pid(), local, remote);
  if (error != 0 && lasts(error)) read_error_ = error;
  return error == 0;
}

bool Attach::write(ConstBytes local, std::uint64_t remote) noexcept {
  const int error = copy(process_vm_writev, connection_.pid(), local, remote);
  if (error != 0 && lasts(error)) write_error_ = error;
  return error == 0;
}

}  // namespace polyrail::rail::shm
