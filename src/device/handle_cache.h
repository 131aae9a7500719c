// Keeps peers' GPU memory mapped between transfers, since mapping it takes far longer than most of
// them. A mapping keeps its memory allocated, and nothing tells us when a sender frees a buffer. So
// an idle mapping is kept only briefly, unless it is of a region, whose revocation we do see. The
// cache is thread-safe.
#pragma once

#include <polyrail/insight.h>

#include <atomic>
#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "base/list.h"
#include "base/time.h"
#include "wire/frame.h"

namespace polyrail::device {

// A mapping is a peer's allocation in our address space. It closes when it is destroyed.
class Mapping : Immovable {
 public:
  virtual ~Mapping() = default;

  std::uint64_t address = 0;
  std::unique_ptr<Mapping> next_to_close;
};

// A mapping stays open while a hold on it exists. The cache must outlive the hold.
using Hold = std::shared_ptr<const Mapping>;

class HandleCache : Immovable {
 public:
  struct Name {
    std::uint64_t owner = 0;
    wire::RailKey allocation{};
    int device = 0;        // ours, which is to reach it
    bool exposed = false;  // it is for a region, whose revocation calls forget()
  };

  // These limit the idle mappings that no region has. The latest such mapping may be of any size.
  static constexpr Duration idle_life = std::chrono::milliseconds(1500);
  static constexpr std::uint64_t most_idle_bytes = std::uint64_t{4} << 30U;

  // With a bound of 0 nothing is kept, and no two transfers share a mapping.
  explicit HandleCache(std::uint64_t bound) noexcept : bound_(bound) {}

  // Returns a number that stands for one incarnation of one peer, and is never 0. The counter only
  // has to be atomic.
  [[nodiscard]] std::uint64_t new_owner() noexcept { return ++owners_; }

  // Returns null on a miss, which prepare() counts.
  [[nodiscard]] Hold find(const Name& name);
  // Counts a miss, and closes whatever the owner used to have in the allocation's place. Call it
  // before mapping the allocation.
  void prepare(const Name& name) noexcept;
  [[nodiscard]] Hold add(const Name& name, std::unique_ptr<Mapping> mapping);

  // These drop an owner's mappings. A mapping that is in use closes with its last hold.
  void forget(std::uint64_t owner) noexcept;
  void forget(std::uint64_t owner, const wire::RailKey& allocation) noexcept;
  // Closes the owner's mappings that an earlier call has found idle, `idle_life` ago. Returns
  // whether it has to be called again.
  bool expire(std::uint64_t owner, Time now) noexcept;
  // Closes all idle mappings, for when the driver has no room for another. Returns whether there
  // were any.
  bool evict_idle() noexcept;

  [[nodiscard]] CacheInfo describe();

 private:
  struct Key {
    std::uint64_t owner = 0;
    std::uint64_t base = 0;
    std::uint64_t bytes = 0;
    int device = 0;

    auto operator<=>(const Key&) const = default;
  };
  struct Idle;
  struct Entry : Hook<Idle> {
    Name name;
    std::unique_ptr<Mapping> mapping;
    std::uint64_t users = 0;
    Time idle_since = never;  // as expire() has seen it
    bool kept = false;        // it is in `entries_`
  };
  using Entries = std::map<Key, std::shared_ptr<Entry>>;

  // Holds the mutex, and closes what was dropped only after unlocking: closing can wait for the
  // whole GPU.
  class Lock;

  static Key key_of(const Name& name) noexcept;
  Hold hold(std::shared_ptr<Entry> entry);
  void release(Entry& entry) noexcept;
  // These need the mutex.
  void close(Entry& entry) noexcept;
  void end_idleness(Entry& entry) noexcept;
  void trim_idle_bytes(const Entry& latest) noexcept;
  Entries::iterator drop(Entries::iterator at) noexcept;
  template <typename Test>
  std::uint64_t drop_each(std::uint64_t owner, std::uint64_t from, std::uint64_t to,
                          Test test) noexcept;
  bool trim_to(std::uint64_t count) noexcept;

  const std::uint64_t bound_;
  std::atomic<std::uint64_t> owners_{0};

  std::mutex mutex_;              // guards what follows, and the entries
  List<Entry, Idle> idle_;        // least recently used first
  std::uint64_t idle_bytes_ = 0;  // of idle entries that are not exposed
  Entries entries_;
  std::uint64_t open_ = 0;            // mappings, kept or not
  std::unique_ptr<Mapping> closing_;  // a chain
  CacheInfo counts_;
};

}  // namespace polyrail::device
