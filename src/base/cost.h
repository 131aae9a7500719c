// What a way of moving or registering memory takes, in nanoseconds. Only comparisons matter.
#pragma once

#include <cstdint>

namespace polyrail {

struct Cost {
  double fixed = 0;
  double per_piece = 0;  // for each stretch that is not next to the one before
  double per_byte = 0;

  [[nodiscard]] constexpr double of(std::uint64_t bytes, std::uint64_t pieces = 1) const noexcept {
    return fixed + (per_piece * static_cast<double>(pieces)) +
           (per_byte * static_cast<double>(bytes));
  }
};

}  // namespace polyrail
