// The regions that an endpoint has imported, by handle.
#pragma once

#include <polyrail/transfer.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "base/counted.h"

namespace polyrail::engine {

struct Import;

inline constexpr std::size_t max_imports = std::size_t{1} << 24U;

class ImportTable {
 public:
  // Another endpoint's handles, having another seed, are unlikely to find anything here.
  explicit ImportTable(std::uint64_t seed) noexcept
      : generation_(static_cast<std::uint32_t>(seed) | 1U) {}

  [[gnu::always_inline]] [[nodiscard]] Import* find(Remote remote) const noexcept {
    const auto index = static_cast<std::uint32_t>(remote.handle);
    if (index >= count_ || slots_[index].handle != remote.handle) return nullptr;
    Import* const import = slots_[index].import.get();
    if (import == nullptr) __builtin_unreachable();  // spares every caller a second test
    return import;
  }
  // Does what find() does, for a caller that keeps the import.
  [[nodiscard]] Counted<Import> share(Remote remote) const noexcept {
    return find(remote) != nullptr ? slots_[static_cast<std::uint32_t>(remote.handle)].import
                                   : Counted<Import>();
  }

  [[nodiscard]] bool full() const noexcept { return free_.empty() && slots_.size() == max_imports; }

  Remote add(Counted<Import> import) {
    if (free_.empty()) {
      // Room for all, so that releasing never fails.
      if (free_.capacity() <= slots_.size()) free_.reserve((2 * slots_.size()) + 1);
      slots_.emplace_back();
      free_.push_back(count_++);
    }
    Slot& slot = slots_[free_.back()];
    generation_ += 2;  // odd, so never 0
    slot = {.handle = (std::uint64_t{generation_} << 32U) | free_.back(),
            .import = std::move(import)};
    free_.pop_back();
    return {slot.handle};
  }

  bool release(Remote remote) noexcept {
    if (find(remote) == nullptr) return false;
    free_.push_back(static_cast<std::uint32_t>(remote.handle));
    slots_[free_.back()] = {.handle = ~remote.handle, .import = {}};
    return true;
  }

 private:
  struct Slot {
    std::uint64_t handle = 0;  // In a free slot, its low half is not the slot's index.
    Counted<Import> import;
  };

  std::vector<Slot> slots_;
  std::vector<std::uint32_t> free_;
  std::uint32_t count_ = 0;  // of the slots
  std::uint32_t generation_;
};

}  // namespace polyrail::engine
