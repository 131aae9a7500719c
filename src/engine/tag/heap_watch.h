// Decides when enough of what unexpected messages held has been freed to give it back to the
// system.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/time.h"

namespace polyrail::engine {

class HeapWatch {
 public:
  void add(std::uint64_t bytes) noexcept { peak_ = std::max(peak_, held_ += bytes); }
  void add_message(std::uint64_t payload) noexcept { add(message_bytes + payload); }
  void remove_message(std::uint64_t payload) noexcept { held_ -= message_bytes + payload; }
  [[nodiscard]] std::uint64_t held() const noexcept { return held_; }
  // Returns whether so much has been held that a removal could make a trim worthwhile.
  [[nodiscard]] bool is_worth_watching() const noexcept { return peak_ >= worth_trimming; }
  // The trim should wait until trim_at().
  [[nodiscard]] bool is_worth_trimming() const noexcept {
    return is_worth_watching() && held_ <= peak_ / 64;
  }

  // Trimming a large heap takes long, and the next burst would only fault the pages in again.
  [[nodiscard]] Time trim_at() const noexcept { return trimmed_at_ + std::chrono::seconds(1); }
  void note_trim(Time now) noexcept {
    trimmed_at_ = now;
    peak_ = held_;
  }

 private:
  static constexpr std::uint64_t message_bytes = 64;  // apart from its payload
  static constexpr std::uint64_t worth_trimming = std::uint64_t{4} << 20U;

  std::uint64_t held_ = 0;
  std::uint64_t peak_ = 0;
  Time trimmed_at_ = Time::min();
};

}  // namespace polyrail::engine
