// Copies of the numbered frames that a failing link could lose, kept until they are acknowledged.
#pragma once

#include <cassert>
#include <cstdint>

#include "base/byte_queue.h"
#include "base/bytes.h"
#include "wire/frame.h"

namespace polyrail::engine {

class Retention {
 public:
  [[nodiscard]] bool empty() const noexcept { return count_ == 0; }
  [[nodiscard]] std::uint32_t frames() const noexcept { return count_; }

  [[nodiscard]] bool holds_any_before(std::uint32_t sequence) const noexcept {
    return sequence - oldest_ - 1 < count_;
  }

  // Gives room for the next frame, or null while the window is full or frames wait to go again.
  [[gnu::always_inline]] std::byte* reserve(std::size_t length) {
    if (resending() || count_ == wire::window_frames ||
        records_.size() + length > wire::window_bytes) [[unlikely]] {
      return nullptr;
    }
    return records_.room(sizeof(Length) + length) + sizeof(Length);
  }
  // Keeps the frame that was made there. Frames come in sequence, with no gaps.
  [[gnu::always_inline]] void keep(std::uint32_t sequence, std::size_t length) noexcept {
    assert(!resending() && (empty() || sequence == oldest_ + count_));
    store(records_.bytes().data() + records_.size(), static_cast<Length>(length));
    records_.grow(sizeof(Length) + length);
    if (count_++ == 0) oldest_ = sequence;
  }

  // Drops the frames before `next`. A number outside what is kept is stale, and ignored.
  void acknowledge(std::uint32_t next) noexcept {
    const std::uint32_t acknowledged = next - oldest_;
    if (acknowledged > count_) return;
    if (acknowledged == count_) {
      records_.pop(records_.size());
    } else {
      for (std::uint32_t i = 0; i < acknowledged; ++i) records_.pop(record_size(0));
    }
    oldest_ = next;
    count_ -= acknowledged;
    unsent_ = std::min(unsent_, records_.size());
  }

  void resend_all() noexcept { unsent_ = records_.size(); }
  void resend_last(std::size_t length) noexcept { unsent_ = sizeof(Length) + length; }
  [[nodiscard]] bool resending() const noexcept { return unsent_ != 0; }
  [[nodiscard]] ConstBytes next_to_resend() const noexcept {
    return frame_at(records_.size() - unsent_);
  }
  void resent() noexcept { unsent_ -= record_size(records_.size() - unsent_); }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (std::size_t at = 0; at < records_.size(); at += record_size(at)) visit(frame_at(at));
  }

  void trim() noexcept { records_.trim(); }

 private:
  using Length = std::uint32_t;

  [[nodiscard]] ConstBytes frame_at(std::size_t offset) const noexcept {
    const std::byte* const record = records_.bytes().data() + offset;
    return {record + sizeof(Length), load<Length>(record)};
  }
  [[nodiscard]] std::size_t record_size(std::size_t offset) const noexcept {
    return sizeof(Length) + frame_at(offset).size();
  }

  ByteQueue records_;
  std::size_t unsent_ = 0;  // bytes at the end of records_
  std::uint32_t oldest_ = 0;
  std::uint32_t count_ = 0;
};

}  // namespace polyrail::engine
