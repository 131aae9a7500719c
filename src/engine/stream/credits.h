// How much eager payload each side of a channel may still store at the other. Totals travel, not
// increments, so a lost, late or repeated frame does no harm.
#pragma once

#include <cassert>
#include <cstdint>
#include <utility>

namespace polyrail::engine {

class SendCredit {
 public:
  // The peer still stores `held` units from earlier channels.
  void open(std::uint32_t granted, std::uint32_t held) noexcept {
    granted_ = granted;
    spent_ = held;
    review();
  }
  // While the credit is reserved for payloads that have waited, it covers no new message.
  void reserve(bool reserved) noexcept {
    reserved_ = reserved;
    review();
  }
  // The credit covers no message while the stream has a gap, of which a send has to be told.
  void block(bool blocked) noexcept {
    blocked_ = blocked;
    review();
  }

  [[nodiscard]] bool covers(std::uint32_t cost) const noexcept {
    return spent_ - returned_ + cost <= usable_;
  }
  // Whether the credit covers a payload that has waited, which may use the reserve.
  [[nodiscard]] bool covers_late(std::uint32_t cost) const noexcept {
    return spent_ - returned_ + cost <= granted_;
  }
  [[nodiscard]] bool may_ever_cover(std::uint32_t cost) const noexcept { return cost <= granted_; }
  [[nodiscard]] std::uint32_t spent() const noexcept { return spent_; }
  // Whether the peer has said that every eager message has met its receive.
  [[nodiscard]] bool all_returned() const noexcept { return spent_ == returned_; }
  void spend(std::uint32_t cost) noexcept {
    assert(covers_late(cost));
    spent_ += cost;
  }

  // A total that is behind, or that gives back more than was spent, is ignored.
  void restore(std::uint32_t total) noexcept {
    if (total - returned_ <= spent_ - returned_) returned_ = total;
  }

 private:
  void review() noexcept { usable_ = reserved_ || blocked_ ? 0 : granted_; }

  std::uint32_t usable_ = 0;
  std::uint32_t spent_ = 0;
  std::uint32_t returned_ = 0;
  std::uint32_t granted_ = 0;
  bool reserved_ = false;
  bool blocked_ = false;
};

class ReceiveCredit {
 public:
  void open(std::uint32_t granted, std::uint32_t held) noexcept {
    granted_ = granted;
    held_ = held;
    report_step_ = granted / 8;
    report();
  }
  [[nodiscard]] std::uint32_t held() const noexcept { return held_; }
  // All that has arrived and was not dropped.
  [[nodiscard]] std::uint32_t kept() const noexcept { return freed_ + held_; }

  [[nodiscard]] bool covers(std::uint32_t cost) const noexcept { return held_ + cost <= granted_; }
  // Holds the credit of a message that covers() allows, and that has to be stored.
  void hold(std::uint32_t cost) noexcept { held_ += cost; }
  void unhold(std::uint32_t cost) noexcept {
    assert(cost <= held_);
    held_ -= cost;
  }

  void free(std::uint32_t cost) noexcept { freed_ += cost; }
  // The credit of a dropped message is kept back, which shows its sender that there is a gap.
  void withhold(std::uint32_t cost) noexcept { withheld_ += cost; }
  void free_withheld() noexcept { freed_ += std::exchange(withheld_, 0); }

  // Whether so much is free that the peer should be told without waiting for another frame.
  [[nodiscard]] bool worth_reporting() const noexcept {
    return static_cast<std::int32_t>(freed_ - report_at_) >= 0;
  }

  [[nodiscard]] std::uint32_t freed() const noexcept { return freed_; }
  // Gives that total for a frame that is sure to leave.
  std::uint32_t report() noexcept {
    report_at_ = freed_ + report_step_;
    return freed_;
  }

 private:
  std::uint32_t granted_ = 0;
  std::uint32_t held_ = 0;
  std::uint32_t freed_ = 0;
  std::uint32_t report_at_ = 0;
  std::uint32_t report_step_ = 0;
  std::uint32_t withheld_ = 0;
};

}  // namespace polyrail::engine
