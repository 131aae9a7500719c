// How much eager payload each side of a channel may still store at the other. Totals travel, not
// increments, so a lost, late or repeated frame does no harm.
#pragma once

#include <cstdint>

namespace polyrail::engine {

class SendCredit {
 public:
  void open(std::uint32_t granted) noexcept { granted_ = granted; }

  [[nodiscard]] bool covers(std::uint32_t cost) const noexcept {
    return spent_ - returned_ + cost <= granted_;
  }
  void spend(std::uint32_t cost) noexcept { spent_ += cost; }

  // A total that is behind, or that gives back more than was spent, is ignored.
  void restore(std::uint32_t total) noexcept {
    if (total - returned_ <= spent_ - returned_) returned_ = total;
  }

 private:
  std::uint32_t granted_ = 0;
  std::uint32_t spent_ = 0;
  std::uint32_t returned_ = 0;
};

class ReceiveCredit {
 public:
  void open(std::uint32_t granted) noexcept { granted_ = granted; }

  [[nodiscard]] bool covers(std::uint32_t cost) const noexcept { return held_ + cost <= granted_; }
  // For a message that covers() allows, and that has to be stored.
  void hold(std::uint32_t cost) noexcept { held_ += cost; }
  void unhold(std::uint32_t cost) noexcept { held_ -= cost; }

  void free(std::uint32_t cost) noexcept { freed_ += cost; }

  // Whether so much is free that the peer should be told without waiting for another frame.
  [[nodiscard]] bool worth_reporting() const noexcept { return freed_ - reported_ >= granted_ / 8; }

  // The total for a frame that is leaving.
  [[nodiscard]] std::uint32_t report() noexcept { return reported_ = freed_; }

 private:
  std::uint32_t granted_ = 0;
  std::uint32_t held_ = 0;
  std::uint32_t freed_ = 0;
  std::uint32_t reported_ = 0;
};

}  // namespace polyrail::engine
