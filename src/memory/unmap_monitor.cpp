#include "memory/unmap_monitor.h"

#include <polyrail/status.h>
#include <pthread.h>
#include <sched.h>

#include <system_error>

#include "os/signals.h"
#include "os/system.h"

namespace polyrail::memory {
namespace {

constexpr unsigned discard_block_bits = 21;

// Gives `visit` the flags of all the blocks of `extent`.
void for_each_block(auto& flags, os::Extent extent, auto visit) noexcept {
  const std::uint64_t first = extent.begin >> discard_block_bits;
  const std::uint64_t last = std::min((extent.end - 1) >> discard_block_bits, first + flags.size());
  for (std::uint64_t block = first; block <= last; ++block) visit(flags[block % flags.size()]);
}

}  // namespace

// The fork mutex guards `current`, since no child can inherit that one locked. Making and
// destroying a monitor need it too, so neither happens under it.
std::shared_ptr<UnmapMonitor> UnmapMonitor::share() {
  static std::weak_ptr<UnmapMonitor> current;
  std::shared_ptr<UnmapMonitor> made;
  for (;; made = std::make_shared<UnmapMonitor>()) {
    const std::lock_guard lock(os::fork_mutex());
    if (auto found = current.lock(); found && !found->birth_.inherited()) return found;
    if (made) {
      current = made;
      return made;
    }
  }
}

UnmapMonitor::UnmapMonitor() {
  if (!os::mappings_around(os::Extent::of(std::as_bytes(std::span(log_))))) {
    throw Error(Status::unsupported, os::describe_error("cannot read /proc/thread-self/maps"));
  }
  try {
    const os::SignalsBlocked blocked;
    thread_ = std::thread([this] { run(); });
  } catch (const std::system_error& error) {
    throw Error(Status::out_of_resources,
                os::describe_error("cannot start the unmap monitor", error.code().value()));
  }
}

UnmapMonitor::~UnmapMonitor() {
  stopping_.store(true, std::memory_order_release);  // every use of the descriptor is over
  bell_.ring();
  thread_.join();
}

void UnmapMonitor::run() noexcept {
  pthread_setname_np(pthread_self(), "polyrail-unmap");
  os::prefer_short_turns();
  std::array<pollfd, 2> fds{{{.fd = userfault_.descriptor(), .events = POLLIN, .revents = 0},
                             {.fd = bell_.descriptor(), .events = POLLIN, .revents = 0}}};
  while (!stopping_.load(std::memory_order_acquire)) {  // pairs with the destructor
    // One change a round, so that a stream of them holds no reader up for long.
    if (const std::optional<os::MemoryChange> change = userfault_.read()) note(*change);
    round_.fetch_add(1, std::memory_order_release);  // pairs with catch_up()
    os::sleep_until(fds, never);
    round_.fetch_add(1);  // sequentially consistent: it must show before the read wakes anybody
  }
  // A thread frees memory as it ends, and nobody would read that change.
  userfault_.abandon(bell_.descriptor());
}

void UnmapMonitor::note(const os::MemoryChange& change) noexcept {
  if (change.discard) {
    // Relaxed: `logged_` publishes it.
    for_each_block(discarded_, change.extent,
                   [](std::atomic<bool>& flag) { flag.store(true, std::memory_order_relaxed); });
  }
  const std::uint64_t index = logged_.load(std::memory_order_relaxed);  // we are its only writer
  Slot& slot = log_[index % log_length];
  // Release: a reader that sees any of these also sees the count that says its slot is reused.
  slot.begin.store(change.extent.begin, std::memory_order_release);
  slot.end.store(change.extent.end, std::memory_order_release);
  slot.discard.store(change.discard, std::memory_order_release);
  logged_.store(index + 1, std::memory_order_release);  // pairs with catch_up()
}

os::MemoryChange UnmapMonitor::take(Cursor& cursor) const noexcept {
  const Slot& slot = log_[cursor.next % log_length];
  // Acquire, all four: they pair with note().
  const os::MemoryChange change{.extent = {slot.begin.load(std::memory_order_acquire),
                                           slot.end.load(std::memory_order_acquire)},
                                .discard = slot.discard.load(std::memory_order_acquire)};
  const std::uint64_t logged = logged_.load(std::memory_order_acquire);
  if (logged - cursor.next++ < log_length) return change;
  cursor.next = logged;
  return {.extent = os::all_addresses};
}

// The monitor has often lost its core to the very thread that it woke. Yielding gives it back,
// unless that thread has a higher priority.
void UnmapMonitor::await_end_of(std::uint32_t round) const noexcept {
  constexpr int yields = 8;
  for (int tries = 0; round_.load(std::memory_order_acquire) == round; ++tries) {  // as catch_up()
    if (tries < yields) {
      sched_yield();
    } else {
      os::sleep_until({}, os::now() + std::chrono::microseconds(20));
    }
  }
}

bool UnmapMonitor::ever_discarded(os::Extent extent) const noexcept {
  bool any = false;
  // Relaxed: catch_up() has shown the earlier discards, and will tell of the later ones.
  for_each_block(discarded_, extent, [&](const std::atomic<bool>& flag) {
    any |= flag.load(std::memory_order_relaxed);
  });
  return any;
}

}  // namespace polyrail::memory
