// How much eager payload each side of a channel may still store at the other. Totals travel, not
// increments, so a lost, late or repeated frame does no harm.
#pragma once

#include <cassert>
#include <cstdint>
#include <utility>

namespace polyrail::engine {

// Lets a sender spend one more credit's worth, up to some total, whatever has come back. It needs
// no recalling, since it lapses once that total is passed. It holds again when the total has
// wrapped, but on both sides alike, and the debt has been paid by then. Totals that never wrap
// would cost every message an instruction.
class Overdraft {
 public:
  void allow(std::uint32_t until, std::uint32_t units) noexcept {
    until_ = until;
    units_ = units;
  }
  [[nodiscard]] bool reaches(std::uint32_t total) const noexcept { return until_ - total < units_; }

 private:
  std::uint32_t until_ = 0;
  std::uint32_t units_ = 0;
};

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
  [[nodiscard]] bool overdraft_covers(std::uint32_t cost) const noexcept {
    return usable_ != 0 && overdraft_.reaches(spent_ + cost);
  }
  // Whether the credit covers a payload that has waited, which may use the reserve.
  [[nodiscard]] bool covers_late(std::uint32_t cost) const noexcept {
    return spent_ - returned_ + cost <= granted_ || overdraft_.reaches(spent_ + cost);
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
  void allow_overdraft(std::uint32_t until) noexcept { overdraft_.allow(until, granted_); }

 private:
  void review() noexcept { usable_ = reserved_ || blocked_ ? 0 : granted_; }

  std::uint32_t usable_ = 0;
  std::uint32_t spent_ = 0;
  std::uint32_t returned_ = 0;
  std::uint32_t granted_ = 0;
  bool reserved_ = false;
  bool blocked_ = false;
  Overdraft overdraft_;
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
  // Whether the sender was within its credit or its overdraft to send this.
  [[nodiscard]] bool allows(std::uint32_t cost) const noexcept {
    return covers(cost) || overdraft_.reaches(arrived() + cost);
  }
  // Lets the sender spend its whole credit once more, and gives the total that it may then reach.
  // We accept twice that, since an old overdraft that holds again may have put as much on its way.
  std::uint32_t allow_overdraft() noexcept {
    const std::uint32_t until = arrived() + granted_;
    overdraft_.allow(until + granted_, 2 * granted_);
    return until;
  }
  // Holds the credit of a message that is allowed, and that has to be stored.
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
  [[nodiscard]] std::uint32_t arrived() const noexcept { return kept() + withheld_; }

  std::uint32_t granted_ = 0;
  std::uint32_t held_ = 0;
  std::uint32_t freed_ = 0;
  std::uint32_t report_at_ = 0;
  std::uint32_t report_step_ = 0;
  std::uint32_t withheld_ = 0;
  Overdraft overdraft_;
};

}  // namespace polyrail::engine
