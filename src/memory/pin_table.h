// The pins of one registrar: found by address, counted, and ordered by last use. It knows nothing
// of mappings or threads.
#pragma once

#include <polyrail/insight.h>

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "base/list.h"
#include "memory/borrowers.h"
#include "memory/registrar.h"
#include "os/address_space.h"

namespace polyrail::memory {

class PinTable : Immovable {
 public:
  struct Listed;

  // `extent` and `pin` stay as they are while it has users.
  struct alignas(64) Entry : Hook<Listed> {
    os::Extent extent;
    Pin pin;
    std::uint32_t users = 0;
    std::uint32_t index = 0;  // in the store
    Access access = Access::none;
    bool cached = false;  // if not, nobody can find it, and its last user unpins it
    Borrowers borrowers;  // if its access is exact
  };

  explicit PinTable(Registrar& registrar)
      : registrar_(registrar), exact_reads_(registrar.facts().lends_to_strangers) {}
  // No entry may be in use.
  ~PinTable() { drop(os::all_addresses); }

  // These totals are of all pins, cached or not. Bytes count in whole pages, as the kernel charges
  // them.
  [[nodiscard]] std::uint64_t pins() const noexcept { return pins_; }
  [[nodiscard]] std::uint64_t bytes() const noexcept { return bytes_; }
  [[nodiscard]] std::uint64_t charge(os::Extent extent) const noexcept {
    return extent.aligned(page_bytes_).size();
  }

  // Whether an entry with these rights must hold only the bytes that were asked for. Such entries
  // are of a kind of their own: they may overlap the others, and never stand in for them.
  [[nodiscard]] bool is_exact(Access access) const noexcept {
    return exact_reads_ && allows(access, Access::read);
  }

  // Gives the cached entry that covers all of `extent` with these rights, or null.
  Entry* find(os::Extent extent, Access access) noexcept;
  // Grows both to take in the cached entries that `extent` overlaps. Neither is exact.
  void merge(os::Extent& extent, Access& access) const noexcept;

  // Makes an entry with one user, which is not cached. Null and errno on failure.
  Entry* pin(os::Extent extent, Access access, int& error) noexcept;
  // Caches the entry, which no cached entry of its kind may overlap.
  void cache(Entry& entry) noexcept;

  static void use(Entry& entry) noexcept { ++entry.users; }
  void release(Entry& entry) noexcept;

  // Drops the cached entries that overlap `extent`, and returns how many there were.
  std::uint64_t drop(os::Extent extent) noexcept;
  // Drops only the entries that are in the way of one with these rights.
  void displace(os::Extent extent, Access access) noexcept { drop(index_of(access), extent); }
  // Unpins the entry that has been idle longest. False if none is.
  bool evict() noexcept;

  [[nodiscard]] std::vector<CacheEntry> list() const;

 private:
  // The entry that was last found from some page.
  struct Hint {
    std::uint32_t page = 0;  // the low bits of its number
    std::uint32_t entry = 0;
  };
  // The hints for pages that hash alike, the newest first.
  struct alignas(32) Hints : std::array<Hint, 4> {};

  // The cached entries of one kind, by their ends. They do not overlap.
  using Index = std::map<std::uint64_t, Entry*>;

  Index& index_of(Access access) noexcept { return is_exact(access) ? exact_ : merged_; }
  Entry* covering(os::Extent extent, Access access) noexcept;
  std::uint64_t drop(Index& index, os::Extent extent) noexcept;
  void drop(Entry& entry) noexcept;
  void unpin(Entry& entry) noexcept;
  void order_released() noexcept;

  Registrar& registrar_;
  const bool exact_reads_;
  const std::uint64_t page_bytes_ = os::page_bytes();
  std::uint64_t pins_ = 0;
  std::uint64_t bytes_ = 0;
  List<Entry, Listed> by_release_;  // the oldest first; some may be in use again
  List<Entry, Listed> spare_;
  std::deque<Entry> store_;  // never shrinks, so a stale hint still names some entry
  Index merged_;
  Index exact_;
  // In a large table, each step down the tree or along a list misses the CPU's caches. Hints spare
  // a hit the first, and moving released entries in batches lets the misses of the second overlap.
  std::vector<Hints> hints_{1};
  std::array<Entry*, 64> released_{};
  std::size_t released_count_ = 0;
};

}  // namespace polyrail::memory
