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
    return records_.extent() + sizeof(Length) + length <= limit_;
  }
  // Gives the place of the next frame, for which has_room() holds.
  [[gnu::always_inline]] [[nodiscard]] std::byte* room() const noexcept {
    std::byte* const frame = records_.end() + sizeof(Length);
    if (frame == nullptr) __builtin_unreachable();  // spares the caller a second test
    return frame;
  }
  // Gives room for the next frame, or null while the window is full or frames wait to go again.
  [[gnu::always_inline]] std::byte* reserve(std::size_t length) {
    return has_room(length) || make_room(length) ? room() : nullptr;
  }
  // Keeps the frame that is made there. Frames come in sequence, with no gaps.
  [[gnu::always_inline]] void keep(std::uint32_t sequence, std::size_t length) noexcept {
    assert(!resending() && (empty() || sequence == next_));
    std::byte* const record = records_.end();
    records_.grow(sizeof(Length) + length);
    ++count_;
    next_ = sequence + 1;
    store(record, static_cast<Length>(length));
  }

  // Drops the frames before `next`. A number outside what is kept is stale, and ignored.
  [[gnu::always_inline]] void acknowledge(std::uint32_t next) noexcept {
    if (!is_all_or_none(next)) [[unlikely]] {
      drop_oldest(next - oldest());
    } else if (!empty() && next == next_) {
      records_.clear();
      count_ = 0;
      unsent_ = 0;
      limit_ = std::min(limit_, always_within_window);  // the next record goes at the front
    }
  }
  // Whether acknowledge() would make no call.
  [[nodiscard]] bool is_all_or_none(std::uint32_t next) const noexcept {
    return empty() || next == next_ || next == oldest();
  }

  [[nodiscard]] std::size_t bytes() const noexcept { return records_.size(); }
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
    limit_ = 0;
  }

 private:
  using Length = std::uint32_t;

  // So many bytes of records are within both limits of the window, however short the frames are.
  static constexpr std::size_t always_within_window = wire::window_frames * sizeof(Length);
  static_assert(always_within_window <= wire::window_bytes);

  // Works out how much may be kept before any limit has to be looked at again.
  [[gnu::noinline]] bool make_room(std::size_t length) {
    if (resending() || count_ == wire::window_frames ||
        records_.size() + length > wire::window_bytes)
      return false;
    records_.room(sizeof(Length) + length);
    const std::size_t by_count = (wire::window_frames - count_) * sizeof(Length);
    const std::size_t by_bytes = wire::window_bytes - records_.size();
    limit_ = records_.extent() + std::min({records_.spare(), by_count, by_bytes});
    return true;
  }
  [[gnu::noinline]] void drop_oldest(std::uint32_t frames) noexcept {
    if (frames > count_) return;
    for (std::uint32_t i = 0; i < frames; ++i) records_.pop(record_size(0));
    records_.slide_if_short();
    count_ -= frames;
    unsent_ = std::min(unsent_, records_.size());
    limit_ = std::min(limit_, always_within_window);  // the records may have moved to the front
  }
  void resend(std::size_t bytes) noexcept {
    unsent_ = bytes;
    limit_ = 0;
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
  std::size_t unsent_ = 0;  // bytes at the end of records_
  std::size_t limit_ = 0;   // up to this extent, the records are sure to be within every limit
  std::uint32_t next_ = 0;  // the sequence number after the last that is kept
  std::uint32_t count_ = 0;
};

}  // namespace polyrail::engine
