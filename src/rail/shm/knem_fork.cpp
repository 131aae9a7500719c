#include "rail/shm/knem_fork.h"

#include <pthread.h>

#include <mutex>
#include <vector>

#include "os/fork.h"

namespace polyrail::rail::shm {
namespace {

// An announcement has its top bit set. Below that are the number of the first block that is being
// written, and then the count of blocks.
constexpr std::uint64_t announced = std::uint64_t{1} << 63U;
constexpr std::uint64_t announced_block = 4096;
constexpr unsigned count_bits = 20;
constexpr std::uint64_t most_blocks = (std::uint64_t{1} << count_bits) - 1;

os::Extent written_by(std::uint64_t word) noexcept {
  const std::uint64_t first = (word & ~announced) >> count_bits;
  return {first * announced_block, (first + (word & most_blocks)) * announced_block};
}

struct Guards {
  struct Entry {
    const ForkGuard* guard = nullptr;
    os::Extent written{};  // as the fork found it, since a child does not have the segment
  };

  std::mutex mutex;  // held across fork, outside the fork mutex
  std::vector<Entry> entries;
};

// It is never destroyed, since an endpoint with static storage may outlast it.
Guards& guards() {
  static Guards& all = *new Guards;
  return all;
}

}  // namespace

// Handlers that are installed later enclose those installed earlier.
ForkGuard::ForkGuard(Guest& own, const Guest& peer) : own_(own), peer_(peer) {
  os::fork_mutex();
  Guards& all = guards();
  [[maybe_unused]] static const int installed = pthread_atfork(before_fork, in_parent, in_child);
  const std::lock_guard lock(all.mutex);
  all.entries.push_back({.guard = this});
  own_.fork_phase.store(settled_fork_phase());
}

ForkGuard::~ForkGuard() {
  const std::lock_guard lock(guards().mutex);
  std::erase_if(guards().entries, [&](const Guards::Entry& entry) { return entry.guard == this; });
}

// Sequentially consistent, like the announcement: we see that, or the peer sees the odd phase.
void ForkGuard::before_fork() noexcept {
  guards().mutex.lock();
  for (auto& [guard, written] : guards().entries) {
    guard->own_.fork_phase.store(os::fork_phase.load() + 1);
    written = written_by(guard->peer_.using_cookie.load());
  }
}

void ForkGuard::in_parent() noexcept {
  for (const Guards::Entry& entry : guards().entries)
    entry.guard->own_.fork_phase.store(os::fork_phase.load());
  guards().mutex.unlock();
}

void ForkGuard::in_child() noexcept {
  for (const Guards::Entry& entry : guards().entries) {
    if (entry.written.size() != 0) os::unshare_pages(entry.written);
  }
  guards().entries.clear();
  guards().mutex.unlock();
}

void CookieUse::announce(os::Extent written) noexcept {
  const os::Extent blocks = written.aligned(announced_block);
  word_.store(announced | ((blocks.begin / announced_block) << count_bits) |
              std::min(blocks.size() / announced_block, most_blocks));
}

std::uint32_t settled_fork_phase() noexcept {
  const std::lock_guard lock(os::fork_mutex());
  return os::fork_phase.load();
}

}  // namespace polyrail::rail::shm
