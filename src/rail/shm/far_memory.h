// Buffers of the peer's, and copies to and from them by the quickest method that reaches each.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "rail/shm/shared.h"
#include "rail/window.h"
#include "wire/key.h"

namespace polyrail::rail::shm {

// Gives the cost of one copy to the side that makes it. docs/architecture.md says where the figures
// come from.
constexpr Cost cost_of(Method method) {
  if (method == Method::mapped) return {.fixed = 15, .per_piece = 5, .per_byte = 0.04};
  // KNEM has no list for the far side, so each piece there is a system call.
  if (method == Method::knem) return {.fixed = 300, .per_piece = 400, .per_byte = 0.12};
  return {.fixed = 100, .per_piece = 1100, .per_byte = 0.12};
}

// The methods that one side has for one buffer.
struct Methods {
  bool mapped = false;
  bool attach = false;
  bool knem = false;
  bool should_map = false;  // the buffer is from allocate()
};
Reach best_of(Methods methods, ShmCopy setting) noexcept;

class FarBuffer {
 public:
  FarBuffer(Shared& shared, std::uint64_t address, std::uint64_t length,
            std::span<const wire::RailKey> keys);

  [[nodiscard]] const Reach& reach() const noexcept { return reach_; }
  // Requires the method `mapped`.
  [[nodiscard]] std::byte* mapped(std::uint64_t address) const noexcept {
    return mapping_->data() + (address - key_.base);
  }
  [[nodiscard]] std::shared_ptr<const os::Mapping> mapping() const noexcept { return mapping_; }
  // The stretches lie in this buffer; or, if it is attached, in any that is.
  [[nodiscard]] bool copy(CopyMode mode, std::span<const Stretch> stretches) const noexcept;

 private:
  void copy_mapped(CopyMode mode, std::span<const Stretch> stretches) const noexcept;
  [[nodiscard]] bool copy_by_knem(Direction direction,
                                  std::span<const Stretch> stretches) const noexcept;

  Shared* shared_;
  Reach reach_;
  wire::RailKey key_;
  std::shared_ptr<const os::Mapping> mapping_;
};

class FarMemory final : public PeerMemory {
 public:
  FarMemory(std::shared_ptr<Shared> shared, std::span<const wire::Place> places);
  FarMemory(std::shared_ptr<Shared> shared, FarBuffer buffer);

  [[nodiscard]] const FarBuffer& buffer(std::size_t place) const noexcept {
    return buffers_[place];
  }
  // Never gives `stale`.
  CopyResult copy(CopyMode mode, std::span<const Stretch> stretches) noexcept override;
  [[nodiscard]] std::shared_ptr<const void> mapping(std::size_t place) const noexcept override {
    return buffers_[place].mapping();
  }

 private:
  std::shared_ptr<Shared> shared_;
  std::vector<FarBuffer> buffers_;
};

}  // namespace polyrail::rail::shm
