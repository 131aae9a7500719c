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
    return sequence - oldest() - 1 < count_;
  }

  // Whether reserve() would give so much room with no call.
  [[nodiscard]] bool has_room(std::size_t length) const noexcept {
    return static_cast<std::ptrdiff_t>(sizeof(Length) + length) <= room_;
  }
  // Gives room for the next frame, or null while the window is full or frames wait to go again.
  [[gnu::always_inline]] std::byte* reserve(std::size_t length) {
    if (!has_room(length) && !make_room(length)) [[unlikely]]
      return nullptr;
    std::byte* const frame = records_.end() + sizeof(Length);
    if (frame == nullptr) __builtin_unreachable();  // spares the caller a second test
    return frame;
  }
  // Keeps the frame that is made there. Frames come in sequence, with no gaps.
  [[gnu::always_inline]] void keep(std::uint32_t sequence, std::size_t length) noexcept {
    assert(!resending() && (empty() || sequence == next_));
    std::byte* const record = records_.end();
    records_.grow(sizeof(Length) + length);
    room_ -= static_cast<std::ptrdiff_t>(sizeof(Length) + length);
    ++count_;
    next_ = sequence + 1;
    store(record, static_cast<Length>(length));
  }

  // Drops the frames before `next`. A number outside what is kept is stale, and ignored.
  void acknowledge(std::uint32_t next) noexcept {
    const std::uint32_t acknowledged = next - oldest();
    if (acknowledged > count_) return;
    if (acknowledged == count_) {
      records_.pop(records_.size());
    } else {
      for (std::uint32_t i = 0; i < acknowledged; ++i) records_.pop(record_size(0));
      records_.slide_if_short();
    }
    count_ -= acknowledged;
    unsent_ = std::min(unsent_, records_.size());
  }

  void resend_all() noexcept { resend(records_.size()); }
  void resend_last(std::size_t length) noexcept { resend(sizeof(Length) + length); }
  [[nodiscard]] bool resending() const noexcept { return unsent_ != 0; }
  [[nodiscard]] ConstBytes next_to_resend() const noexcept {
    return frame_at(records_.size() - unsent_);
  }
  void resent() noexcept { unsent_ -= record_size(records_.size() - unsent_); }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (std::size_t at = 0; at < records_.size(); at += record_size(at)) visit(frame_at(at));
  }

  void trim() noexcept {
    records_.trim();
    room_ = 0;
  }

 private:
  using Length = std::uint32_t;

  // Works out how much may be kept before any limit has to be looked at again.
  [[gnu::noinline]] bool make_room(std::size_t length) {
    if (resending() || count_ == wire::window_frames ||
        records_.size() + length > wire::window_bytes)
      return false;
    records_.room(sizeof(Length) + length);
    const std::size_t by_count = (wire::window_frames - count_) * sizeof(Length);
    const std::size_t by_bytes = wire::window_bytes - records_.size();
    room_ = static_cast<std::ptrdiff_t>(std::min({records_.spare(), by_count, by_bytes}));
    return true;
  }
  void resend(std::size_t bytes) noexcept {
    unsent_ = bytes;
    room_ = 0;
  }

  [[nodiscard]] std::uint32_t oldest() const noexcept { return next_ - count_; }

  [[nodiscard]] ConstBytes frame_at(std::size_t offset) const noexcept {
    const std::byte* const record = records_.bytes().data() + offset;
    return {record + sizeof(Length), load<Length>(record)};
  }
  [[nodiscard]] std::size_t record_size(std::size_t offset) const noexcept {
    return sizeof(Length) + frame_at(offset).size();
  }

  ByteQueue records_;
  std::size_t unsent_ = 0;   // bytes at the end of records_
  std::ptrdiff_t room_ = 0;  // bytes of records that are sure to be within every limit
  std::uint32_t next_ = 0;   // the sequence number after the last that is kept
  std::uint32_t count_ = 0;
};

}  // namespace polyrail::engine
