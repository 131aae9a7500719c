#include "rail/shm/attach.h"

#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>

#include "memory/walk.h"
#include "os/system.h"

namespace polyrail::rail::shm {
namespace {

// A list for one side of a call, in which neighbours are merged.
class IoList {
 public:
  void add(void* start, std::size_t length) noexcept {
    if (start != end_ || count_ == 0) entries_[count_++] = {.iov_base = start, .iov_len = 0};
    entries_[count_ - 1].iov_len += length;
    end_ = static_cast<std::byte*>(start) + length;
  }

  void pass(std::size_t length) noexcept {
    for (; first_ < count_ && length >= entries_[first_].iov_len; ++first_) {
      length -= entries_[first_].iov_len;
    }
    if (length == 0) return;
    iovec& entry = entries_[first_];
    entry = {.iov_base = static_cast<std::byte*>(entry.iov_base) + length,
             .iov_len = entry.iov_len - length};
  }

  [[nodiscard]] const iovec* data() const noexcept { return entries_.data() + first_; }
  [[nodiscard]] std::size_t size() const noexcept { return count_ - first_; }

 private:
  std::array<iovec, max_stretches> entries_;  // filled as far as it is used
  std::size_t first_ = 0;
  std::size_t count_ = 0;
  void* end_ = nullptr;
};

// Returns 0 or errno. A call may stop short at a page's edge; the next one then says why.
int move_across(Direction direction, pid_t pid, std::span<const Stretch> stretches) {
  IoList here;   // NOLINT(*-member-init)
  IoList there;  // NOLINT(*-member-init)
  for (const Stretch& stretch : stretches) {
    here.add(stretch.local, stretch.length);
    there.add(memory::pointer_to(stretch.remote), stretch.length);
  }
  const auto call = direction == Direction::out ? process_vm_writev : process_vm_readv;
  while (here.size() != 0) {
    const ssize_t moved = call(pid, here.data(), here.size(), there.data(), there.size(), 0);
    if (moved <= 0) return moved < 0 ? errno : EFAULT;
    here.pass(moved);
    there.pass(moved);
  }
  return 0;
}

// Device memory and secret memory cannot be attached, and the kernel may be short of memory.
bool lasts(int error) { return error != EFAULT && error != ENOMEM; }

// Yama lets a process attach to itself, and a seccomp profile that forbids the call does not.
bool can_attach_to_self() {
  const std::byte source{};
  std::byte target{};
  const Stretch byte{.local = &target, .remote = memory::address_of(&source), .length = 1};
  return move_across(Direction::in, getpid(), {&byte, 1}) == 0;
}

bool yama_admits_only_ancestors() {
  return os::read_line("/proc/sys/kernel/yama/ptrace_scope") == "1";
}

}  // namespace

// The flags here are hints that carry no data, so relaxed order will do.
void Attach::probe() noexcept {
  if (connection_.pid() == 0) {
    read_error_ = EACCES;
    return;
  }
  const Side& peer = connection_.peer();
  std::uint64_t value = 0;
  const Stretch word{.local = reinterpret_cast<std::byte*>(&value),
                     .remote = peer.probe_address.load(std::memory_order_relaxed),
                     .length = sizeof value};
  read_error_ = move_across(Direction::in, connection_.pid(), {&word, 1});
  if (read_error_ == 0 && value != peer.probe_value.load(std::memory_order_relaxed)) {
    read_error_ = EACCES;
  }
  if (read_error_ == EPERM) connection_.own().was_refused.store(1, std::memory_order_relaxed);
}

// In Yama's scope 1 only ancestors may attach. Naming our parent admits its other descendants.
bool Attach::overcome_yama(bool may_name_ptracer) {
  const Side& peer = connection_.peer();
  if (!considered_inviting_ && peer.was_refused.load(std::memory_order_relaxed) != 0) {
    considered_inviting_ = true;
    const pid_t parent = getppid();  // an orphan's is init, which would admit everybody
    if (may_name_ptracer && connection_.pid() != 0 && parent > 1 && yama_admits_only_ancestors() &&
        prctl(PR_SET_PTRACER, parent, 0, 0, 0) == 0) {
      connection_.own().has_invited.store(1, std::memory_order_relaxed);
    }
  }
  if (!may_yet_work() || peer.has_invited.load(std::memory_order_relaxed) == 0) return false;
  probed_again_ = true;
  probe();
  return true;
}

std::string Attach::why_not() const {
  if (read_error_ == 0 && write_error_ != 0) {
    return os::describe_error("process_vm_writev", write_error_);
  }
  if (read_error_ == 0) return "the kernel could not pin a buffer";
  if (read_error_ == EACCES) return "the peer is another user's, or in another pid namespace";
  return os::describe_error("process_vm_readv", read_error_) + why_denied();
}

const std::string& Attach::why_denied() const {
  if (why_denied_.empty()) {
    why_denied_ = yama_admits_only_ancestors() && can_attach_to_self()
                      ? " (kernel.yama.ptrace_scope is 1; POLYRAIL_SHM_PTRACER=on in both "
                        "processes lets the descendants of their parent attach to them)"
                      : " (see kernel.yama.ptrace_scope and the seccomp profile)";
  }
  return why_denied_;
}

bool Attach::copy(Direction direction, std::span<const Stretch> stretches) noexcept {
  int& lasting = direction == Direction::out ? write_error_ : read_error_;
  if (!can_read() || lasting != 0) return false;
  const int error = move_across(direction, connection_.pid(), stretches);
  if (error != 0 && lasts(error)) lasting = error;
  peer_has_gone_ |= error == ESRCH;
  return error == 0;
}

}  // namespace polyrail::rail::shm
