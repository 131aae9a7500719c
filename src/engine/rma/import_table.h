// The regions that an endpoint has imported, by handle.
#pragma once

#include <polyrail/transfer.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace polyrail::engine {

struct Import;

inline constexpr std::size_t max_imports = std::size_t{1} << 24U;

class ImportTable {
 public:
  // Another endpoint's handles, having another seed, are unlikely to find anything here.
  explicit ImportTable(std::uint64_t seed) noexcept
      : generation_(static_cast<std::uint32_t>(seed) | 1U) {}

  [[nodiscard]] const std::shared_ptr<Import>* find(Remote remote) const noexcept {
    const auto index = static_cast<std::uint32_t>(remote.handle);
    const bool found = index < slots_.size() && slots_[index].handle == remote.handle;
    return found && slots_[index].import ? &slots_[index].import : nullptr;
  }

  [[nodiscard]] bool full() const noexcept { return free_.empty() && slots_.size() == max_imports; }

  Remote add(std::shared_ptr<Import> import) {
    if (free_.empty()) {
      // Room for all, so that releasing never fails.
      if (free_.capacity() <= slots_.size()) free_.reserve((2 * slots_.size()) + 1);
      slots_.emplace_back();
      free_.push_back(static_cast<std::uint32_t>(slots_.size() - 1));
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
    slots_[free_.back()].import.reset();
    return true;
  }

 private:
  struct Slot {
    std::uint64_t handle = 0;
    std::shared_ptr<Import> import;
  };

  std::vector<Slot> slots_;
  std::vector<std::uint32_t> free_;
  std::uint32_t generation_;
};

}  // namespace polyrail::engine
