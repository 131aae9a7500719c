#include "memory/unmap_monitor.h"

#include <polyrail/status.h>
#include <pthread.h>
#include <sched.h>

#include "os/system.h"

namespace polyrail::memory {
namespace {

constexpr unsigned discard_block_bits = 21;

// The monitor that share() gives out. The fork mutex guards it.
const UnmapMonitor* shared_monitor = nullptr;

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
      shared_monitor = made.get();
      return made;
    }
  }
}

UnmapMonitor::UnmapMonitor() {
  // It comes after the handlers of `birth_`, and so finds the fork mutex free again.
  [[maybe_unused]] static const int installed = pthread_atfork(nullptr, tell_of_fork, nullptr);
  if (!os::all_mappings(os::Extent::of(std::as_bytes(std::span(discarded_))),
                        [](const os::MappedArea&) { return true; })) {
    throw Error(Status::unsupported, os::describe_error("cannot read /proc/thread-self/maps"));
  }
  thread_ = os::start_thread("polyrail-unmap", "cannot start the unmap monitor", [this] { run(); });
}

UnmapMonitor::~UnmapMonitor() {
  {
    const std::lock_guard lock(os::fork_mutex());
    if (shared_monitor == this) shared_monitor = nullptr;
  }
  stopping_.store(true, std::memory_order_release);  // every use of the descriptor is over
  bell_.ring();
  thread_.join();
}

void UnmapMonitor::tell_of_fork() noexcept {
  const std::lock_guard lock(os::fork_mutex());
  if (shared_monitor != nullptr && !shared_monitor->birth_.inherited())
    shared_monitor->news_.ring();
}

// The change is logged first, so that whoever finds the mapping watched also finds the change.
os::Watch UnmapMonitor::watch(os::Extent mapping) noexcept {
  const os::Watch before = check(mapping);
  if (before == os::Watch::changing) return before;
  if (before == os::Watch::missing) {
    const std::lock_guard lock(watching_);
    new_watches_.add({.extent = mapping, .discard = true});
  }
  // A mapping that is watched already may be another userfaultfd's.
  return userfault_.watch(mapping) ? os::Watch::kept : os::Watch::missing;
}

void UnmapMonitor::run() noexcept {
  std::array<pollfd, 2> fds{{{.fd = userfault_.descriptor(), .events = POLLIN, .revents = 0},
                             {.fd = bell_.descriptor(), .events = POLLIN, .revents = 0}}};
  while (!stopping_.load(std::memory_order_acquire)) {  // pairs with the destructor
    // One change a round, so that a stream of them holds no reader up for long.
    const std::optional<os::MemoryEvent> event = userfault_.read();
    if (event) note(*event);
    round_.fetch_add(1, std::memory_order_release);  // pairs with catch_up()
    if (event) news_.ring();
    os::sleep_until(fds, never);
    round_.fetch_add(1);  // sequentially consistent: it must show before the read wakes anybody
  }
  // A thread frees memory as it ends, and nobody would read that change.
  userfault_.abandon(bell_.descriptor());
}

void UnmapMonitor::note(const os::MemoryEvent& event) noexcept {
  if (event.change.discard) {
    // Relaxed: the log publishes it.
    for_each_block(discarded_, event.change.extent,
                   [](std::atomic<bool>& flag) { flag.store(true, std::memory_order_relaxed); });
  }
  events_.add(event.change);
  if (event.moved_to.size() != 0) events_.add({.extent = event.moved_to, .discard = true});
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
