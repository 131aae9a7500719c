// Shares out a ring of bytes in contiguous stretches, which come back in any order.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/bytes.h"

namespace polyrail::rail::verbs {

class RingSpace {
 public:
  static constexpr std::size_t unit = 8;

  struct Stretch {
    std::uint32_t offset = 0;
    std::uint32_t ticket = 0;  // for release()
  };

  // The size is a multiple of the unit.
  explicit RingSpace(std::size_t size) : size_(size), claims_(size / unit) {}

  // This includes what is skipped, and what is released but lies behind something that is not.
  [[nodiscard]] std::size_t used() const noexcept { return used_; }

  // `length` is not 0. A stretch that does not fit the ring's tail skips it, and holds that too.
  std::optional<Stretch> take(std::size_t length) noexcept {
    length = round_up(length, unit);
    if (used_ == 0) oldest_ = 0;
    const std::size_t start = (oldest_ + used_) % size_;
    const std::size_t skipped = length > size_ - start ? size_ - start : 0;
    if (skipped + length > size_ - used_) return std::nullopt;
    claims_[start / unit] = {.bytes = static_cast<std::uint32_t>(skipped + length)};
    used_ += skipped + length;
    return Stretch{.offset = static_cast<std::uint32_t>(skipped != 0 ? 0 : start),
                   .ticket = static_cast<std::uint32_t>(start / unit)};
  }

  void release(std::uint32_t ticket) noexcept {
    claims_[ticket].released = true;
    while (used_ != 0 && claims_[oldest_ / unit].released) {
      const std::size_t bytes = claims_[oldest_ / unit].bytes;
      used_ -= bytes;
      oldest_ = (oldest_ + bytes) % size_;
    }
  }

 private:
  struct Claim {
    std::uint32_t bytes = 0;
    bool released = false;
  };

  std::size_t size_;
  std::vector<Claim> claims_;  // by where each starts
  std::size_t oldest_ = 0;
  std::size_t used_ = 0;
};

}  // namespace polyrail::rail::verbs
