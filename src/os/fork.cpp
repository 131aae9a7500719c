#include "os/fork.h"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <new>
#include <vector>

namespace polyrail::os {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<bool> ours;  // by descriptor
};

// The registry is never destroyed, since an endpoint with static storage may close its descriptors
// later than that.
union Lasting {
  Lasting() : registry() {}
  ~Lasting() {}  // NOLINT(*-use-equals-default): a defaulted one would be deleted
  Registry registry;
};

Registry& registry() {
  static Lasting lasting;
  return lasting.registry;
}

// The increment is sequentially consistent, so that no thread sees the effects of a fork before its
// phase.
void next_phase() { fork_phase.fetch_add(1); }

void note(int fd) {
  std::vector<bool>& ours = registry().ours;
  if (ours.size() <= static_cast<std::size_t>(fd)) ours.resize(fd + 1);
  ours[fd] = true;
}

void begin_fork() {
  registry().mutex.lock();
  next_phase();
}

void end_fork() {
  next_phase();
  registry().mutex.unlock();
}

void enter_child() {
  std::vector<bool>& ours = registry().ours;
  for (std::size_t fd = 0; fd < ours.size(); ++fd) {
    if (ours[fd]) ::close(static_cast<int>(fd));
    ours[fd] = false;
  }
  fork_depth.fetch_add(1, std::memory_order_relaxed);
  end_fork();
}

}  // namespace

std::mutex& fork_mutex() noexcept {
  static std::mutex& mutex = []() -> std::mutex& {
    std::mutex& made = registry().mutex;
    pthread_atfork(begin_fork, end_fork, enter_child);
    return made;
  }();
  return mutex;
}

ClosedInChildren::ClosedInChildren(int fd) : fd_(fd) {
  const std::lock_guard lock(fork_mutex());
  if (fd >= 0) note(fd);
}

ClosedInChildren::~ClosedInChildren() {
  const std::lock_guard lock(fork_mutex());
  if (fd_ >= 0) registry().ours[fd_] = false;
}

int close_in_children(int fd) noexcept {
  if (fd < 0) return fd;
  try {
    note(fd);
  } catch (const std::bad_alloc&) {
    ::close(fd);
    errno = ENOMEM;
    return -1;
  }
  return fd;
}

void close_noted(int fd) noexcept {
  const int error = errno;
  const std::lock_guard lock(fork_mutex());
  registry().ours[fd] = false;
  ::close(fd);
  errno = error;
}

}  // namespace polyrail::os
