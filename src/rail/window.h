// A peer's memory as we copy straight to and from it, and the guard that a region's revocation puts
// round each copy. All of these may outlive their link.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/cost.h"
#include "base/immovable.h"
#include "base/scattered.h"
#include "memory/region_directory.h"

namespace polyrail::rail {

// The quickest method comes first.
enum class Method : std::uint8_t { mapped, attach, knem, none };

// How some memory can be reached from the link's other end.
struct Reach {
  Method method = Method::none;
  Cost cost{};
  bool forced = false;   // A setting asks for the method, whatever it costs.
  bool refused = false;  // A quicker method should have worked.
  Cost forgone{};        // what that quicker method would have cost
};

// A stretch of our memory, and its counterpart in one place of the peer's.
struct Stretch {
  std::byte* local = nullptr;
  std::uint64_t remote = 0;  // an address in the peer's process
  std::size_t length = 0;
  std::size_t place = 0;
};

// One copy takes at most so many stretches.
inline constexpr std::size_t max_stretches = 512;

enum class Direction : std::uint8_t { out, in };

// What holds for all stretches of a transfer.
struct CopyMode {
  Direction direction{};
  CacheHint cache_hint = CacheHint::warm;
};

enum class CopyResult : std::uint8_t {
  done,
  stale,    // The key is no longer good, and what was read means nothing.
  shut,     // The peer has closed the link, or has gone.
  refused,  // The kernel will not copy. Some of the bytes may have moved.
};

// Some buffers of the peer's. The caller keeps its stretches within them.
class PeerMemory : Immovable {
 public:
  virtual ~PeerMemory() = default;

  virtual CopyResult copy(CopyMode mode, std::span<const Stretch> stretches) noexcept = 0;
  // Gives what keeps a buffer mapped here, and nothing else of the link. Null if it is not mapped.
  [[nodiscard]] virtual std::shared_ptr<const void> mapping(std::size_t /*place*/) const noexcept {
    return nullptr;
  }

  Reach reach;  // of the slowest buffer
};

// A peer's region. The caller has checked rights and bounds against its key.
struct Window {
  // Sequentially consistent, like the store before it in change(): either we see a revocation, or
  // its author sees us.
  [[gnu::always_inline]] [[nodiscard]] CopyResult look() const noexcept {
    if (shut->load() != 0) [[unlikely]]
      return CopyResult::shut;
    return entry->key_digest.load() == key_digest ? CopyResult::done : CopyResult::stale;
  }

  // A key whose cookies are missing, or date from before a fork, has to be looked up again.
  [[nodiscard]] bool current() const noexcept {
    return look() == CopyResult::done &&
           (fork_phase == nullptr || cookies_phase == fork_phase->load());
  }

  // Runs `work` if the key is good. The region's revocation waits for it.
  template <typename Work>
  [[gnu::always_inline]] CopyResult change(Work work) const noexcept {
    std::atomic<std::uint64_t>& word = *touching;
    word.store(key_digest);
    CopyResult result = look();
    if (result == CopyResult::done) [[likely]]
      result = work();
    word.store(0, std::memory_order_release);  // Our bytes come first.
    return result;
  }

  // Runs `work`, which only reads. A reader holds no revocation up, and looks again instead.
  template <typename Work>
  [[gnu::always_inline]] CopyResult read(Work work) const noexcept {
    if (const CopyResult before = look(); before != CopyResult::done) [[unlikely]]
      return before;
    const CopyResult result = work();
    std::atomic_thread_fence(std::memory_order_acquire);  // The copy's reads come first.
    const CopyResult after = look();
    return after != CopyResult::done ? after : result;
  }

  // A KNEM cookie is given out again at once, and must not lead even a reader into another region.
  [[nodiscard]] CopyResult copy(CopyMode mode, std::span<const Stretch> stretches) const noexcept {
    const auto work = [&] { return memory->copy(mode, stretches); };
    return mode.direction == Direction::out || memory->reach.method == Method::knem ? change(work)
                                                                                    : read(work);
  }

  // Runs `work`, which changes the region and cannot fail, and counts it. False if it did not run.
  template <typename Work>
  [[gnu::always_inline]] [[nodiscard]] bool change_and_count(wire::Verb verb,
                                                             Work work) const noexcept {
    return change([&] {
             work();
             if (counted) entry->count(verb);
             return CopyResult::done;
           }) == CopyResult::done;
  }

  // Counting is a change, since the entry goes to another region once this one is quiet.
  [[gnu::always_inline]] [[nodiscard]] CopyResult count(wire::Verb verb) const noexcept {
    return !counted || change_and_count(verb, [] {}) ? CopyResult::done : why_not();
  }
  // Says why change_and_count() has failed. Neither cause ever passes.
  [[nodiscard]] CopyResult why_not() const noexcept {
    return shut->load() != 0 ? CopyResult::shut : CopyResult::stale;
  }

  std::unique_ptr<PeerMemory> memory;  // keeps what the pointers below point to
  std::vector<std::byte*> mapped{};    // where each place lies here, if the method is `mapped`
  memory::DirectoryEntry* entry = nullptr;
  std::uint64_t key_digest = 0;
  std::atomic<std::uint64_t>* touching = nullptr;    // shows the owner which region we may change
  const std::atomic<std::uint32_t>* shut = nullptr;  // not 0 once the owner has closed the link
  bool counted = false;
  const std::atomic<std::uint32_t>* fork_phase = nullptr;  // the owner's, if the key needs cookies
  std::optional<std::uint64_t> cookies_phase{};
};

}  // namespace polyrail::rail
