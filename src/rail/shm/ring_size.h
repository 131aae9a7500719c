// Chooses the size of a new link's rings.
//
// On AMD's Zen 4, writing to lines that are still in the reader's own cache is three times slower
// than writing to those that have left it, whatever instructions either side uses. A ring of twice
// that cache's size avoids them. Memory allows this for only a few of a process's links.
#pragma once

#include <atomic>
#include <cstddef>

#include "rail/shm/segment.h"

namespace polyrail::rail::shm {

inline constexpr std::size_t long_ring_bytes = std::size_t{2} << 20U;
inline constexpr int most_long_rings = 8;  // pairs of them, among the links that a process dials

// Holds the process's leave to have long rings, if it got one.
class RingSize {
 public:
  explicit RingSize(bool wants_long = gains_by_long_rings()) noexcept
      : is_long_(wants_long && taken.fetch_add(1, std::memory_order_relaxed) < most_long_rings) {
    if (wants_long && !is_long_) taken.fetch_sub(1, std::memory_order_relaxed);
  }
  ~RingSize() {
    if (is_long_) taken.fetch_sub(1, std::memory_order_relaxed);
  }
  RingSize(const RingSize&) = delete;
  RingSize& operator=(const RingSize&) = delete;

  [[nodiscard]] std::size_t bytes() const noexcept {
    return is_long_ ? long_ring_bytes : min_ring_bytes;
  }

 private:
  static bool gains_by_long_rings() noexcept {
#if defined(__x86_64__)
    return __builtin_cpu_is("amdfam19h");
#else
    return false;
#endif
  }

  static inline std::atomic<int> taken{0};  // It orders nothing else.
  const bool is_long_;
};

}  // namespace polyrail::rail::shm
