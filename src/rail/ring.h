// A ring in shared memory with one writer and one reader. A link that has a pair of them lets the
// engine read and write small frames in place, with no call for each.
//
// A record starts on a cache line with one word, which holds its stamp, kind and length, so a small
// frame crosses in one line. The reader polls that word; the stamp says that it belongs to this
// lap. The other side can write anything at any time, so each word is read once and checked.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/bytes.h"

namespace polyrail::rail {

inline constexpr std::size_t line_bytes = 64;
inline constexpr std::size_t word_bytes = 8;

enum class Kind : std::uint8_t { frame = 0, chunk = 1, padding = 2 };

// Never 0, so that fresh memory holds no record.
constexpr std::uint32_t stamp_of(std::uint64_t position) {
  return static_cast<std::uint32_t>(position / line_bytes) | 0x8000'0000U;
}

inline constexpr std::size_t short_frame_bytes = line_bytes - word_bytes;

// The first case lets a caller that knows it do without the arithmetic.
constexpr std::size_t record_bytes(std::size_t length) {
  return length <= short_frame_bytes ? line_bytes : round_up(word_bytes + length, line_bytes);
}

class RingView {
 public:
  RingView() = default;
  // The size is a power of two. `head` is how far the reader has come, in bytes since the start.
  RingView(Bytes memory, std::atomic<std::uint64_t>& head) noexcept
      : memory_(memory.data()), mask_(memory.size() - 1), head_(&head) {}

  [[nodiscard]] std::size_t size() const noexcept { return mask_ + 1; }
  [[nodiscard]] std::size_t offset(std::uint64_t position) const noexcept {
    return position & mask_;
  }
  [[nodiscard]] std::byte* at(std::uint64_t position) const noexcept {
    return memory_ + offset(position);
  }
  [[nodiscard]] std::atomic_ref<std::uint64_t> word(std::uint64_t position) const noexcept {
    return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(at(position)));
  }
  [[nodiscard]] std::atomic<std::uint64_t>& head() const noexcept { return *head_; }

 private:
  std::byte* memory_ = nullptr;
  std::size_t mask_ = SIZE_MAX;  // a size of 0
  std::atomic<std::uint64_t>* head_ = nullptr;
};

class RingWriter {
 public:
  RingWriter() = default;  // has no room
  explicit RingWriter(RingView ring) noexcept : ring_(ring), limit_(ring.size() - line_bytes) {}

  // Null if there is no room yet. A record may fill at most a third of the ring.
  std::byte* reserve(std::size_t length) noexcept {
    std::byte* const room = try_reserve(length);
    return room != nullptr || !make_room(record_bytes(length)) ? room : try_reserve(length);
  }

  // Also null where reserve() would have to wrap, or to ask how far the reader has come.
  [[gnu::always_inline]] std::byte* try_reserve(std::size_t length) noexcept {
    const std::size_t size = record_bytes(length);
    const std::uint64_t next = tail_ + size;
    if (next > limit_) [[unlikely]]
      return nullptr;
    if (size > line_bytes) {
      if (ring_.offset(tail_) + size > ring_.size()) return nullptr;
      tainted_until_ = next + ring_.size();
    }
    if (next < tainted_until_) [[unlikely]]
      scrub(next);
    return ring_.at(tail_) + word_bytes;
  }

  // `body` is what was reserved. Nothing should come between writing its first line and this, or
  // the polling reader has time to pull the line away.
  [[gnu::always_inline]] void publish(std::byte* body, Kind kind, std::size_t length) noexcept {
    const std::uint64_t start = tail_;
    const std::uint64_t word =
        stamp_of(start) | (length << 32U) | (static_cast<std::uint64_t>(kind) << 62U);
    std::atomic_ref(*reinterpret_cast<std::uint64_t*>(body - word_bytes))
        .store(word, std::memory_order_release);  // the body comes first
    tail_ = start + record_bytes(length);
  }
  void publish(Kind kind, std::size_t length) noexcept {
    publish(ring_.at(tail_) + word_bytes, kind, length);
  }

  // In a stream, takes lines from the reader's cache before they are needed: those of the record
  // after next, if it is as long as the last. Past 2 KiB memcpy may turn to `rep movsb`, which
  // overwrites whole lines without fetching them, and then this would halve the rate.
  [[gnu::always_inline]] void prefetch(std::size_t last_length) const noexcept {
    const std::size_t size = record_bytes(last_length);
    if (size <= 2 * line_bytes) {
      prefetch_to_write(ring_.at(tail_ + (6 * line_bytes)));
    } else if (size <= 2048 + line_bytes && tail_ + (2 * size) <= limit_) {
      for (std::size_t at = size + line_bytes; at <= 2 * size; at += line_bytes)
        prefetch_to_write(ring_.at(tail_ + at));
    }
  }

  // The reader claimed to have read what was never written.
  [[nodiscard]] bool corrupt() const noexcept { return corrupt_; }

 private:
  [[gnu::noinline]] bool make_room(std::size_t size) noexcept {
    if (ring_.size() == 0) return false;
    const std::size_t to_end = ring_.size() - ring_.offset(tail_);
    const std::size_t padding = size > to_end ? to_end : 0;
    if (tail_ + padding + size > limit_) {
      // Acquire: the reader is done with what we are about to overwrite.
      const std::uint64_t head = ring_.head().load(std::memory_order_acquire);
      corrupt_ |= tail_ - head > ring_.size();
      if (corrupt_) return false;
      limit_ = head + ring_.size() - line_bytes;  // one line stays free, for scrub()
      if (tail_ + padding + size > limit_) return false;
    }
    if (padding != 0)
      publish(try_reserve(padding - word_bytes), Kind::padding, padding - word_bytes);
    return true;
  }

  // Where the next record will start, an earlier lap may have left payload that looks like one.
  // Relaxed: the release that follows orders this before the reader gets there.
  void scrub(std::uint64_t next) const noexcept {
    const std::atomic_ref word = ring_.word(next);
    if (static_cast<std::uint32_t>(word.load(std::memory_order_relaxed)) == stamp_of(next)) {
      word.store(0, std::memory_order_relaxed);
    }
  }

  RingView ring_;
  std::uint64_t tail_ = 0;
  std::uint64_t limit_ = 0;
  std::uint64_t tainted_until_ = 0;  // beyond this, every line starts with a stamp of the last lap
  bool corrupt_ = false;
};

class RingReader {
 public:
  struct Record {
    Kind kind{};
    std::size_t length = 0;
    const std::byte* body = nullptr;  // null if the record runs past the ring's end
  };

  RingReader() = default;
  explicit RingReader(RingView ring, std::uint64_t position = 0) noexcept
      : ring_(ring), head_(position), given_back_(position) {}

  // The first word of the next record, or 0 if there is none yet.
  [[nodiscard]] std::uint64_t look() const noexcept {
    const std::uint64_t word = ring_.word(head_).load(std::memory_order_acquire);  // then the body
    return static_cast<std::uint32_t>(word) == stamp_of(head_) ? word : 0;
  }

  // The record that look() found. It stays in place until it is passed and given back.
  [[nodiscard]] Record record(std::uint64_t word) const noexcept {
    const std::size_t length = (word >> 32U) & 0x3fff'ffffU;
    const bool inside = ring_.offset(head_) + record_bytes(length) <= ring_.size();
    return {.kind = static_cast<Kind>(word >> 62U),
            .length = length,
            .body = inside ? ring_.at(head_) + word_bytes : nullptr};
  }
  // The next record if it is a frame of one line, which needs no more checks. Else its body is
  // null.
  [[gnu::always_inline]] [[nodiscard]] Record short_frame() const noexcept {
    const std::uint64_t word = ring_.word(head_).load(std::memory_order_acquire);  // then the body
    if (static_cast<std::uint32_t>(word) != stamp_of(head_) || word >> 32U > short_frame_bytes)
      return {};
    return {.kind = Kind::frame, .length = word >> 32U, .body = ring_.at(head_) + word_bytes};
  }
  // The same for a frame of any length.
  [[gnu::always_inline]] [[nodiscard]] Record frame() const noexcept {
    const std::uint64_t word = look();
    const Record next = record(word);
    return word != 0 && next.kind == Kind::frame ? next : Record{};
  }
  // How far it has come, in bytes since the start.
  [[nodiscard]] std::uint64_t position() const noexcept { return head_; }
  void pass(const Record& record) noexcept { head_ += record_bytes(record.length); }

  // While waiting, so that a record of two lines does not cost two misses in a row.
  void prefetch_second_line() const noexcept { __builtin_prefetch(ring_.at(head_ + line_bytes)); }

  // Frees what was passed, an eighth of the ring at a time, so that a writer who waits for room
  // does not pull this line away after every record. Returns whether it did.
  bool give_back() noexcept {
    if (head_ - given_back_ < ring_.size() / 8) return false;
    given_back_ = head_;
    ring_.head().store(head_, std::memory_order_release);  // our reads of the bodies come first
    return true;
  }

 private:
  RingView ring_;
  std::uint64_t head_ = 0;
  std::uint64_t given_back_ = 0;
};

namespace wake {
inline constexpr std::uint32_t on_news = 1;  // a record, or the end of a claim
inline constexpr std::uint32_t on_room = 2;
}  // namespace wake

// Whether a doorbell has to be rung for `reason`, which has just been published.
//
// A fence here would cost every message a round trip between cores. Without it, this load can pass
// the store before it, for as long as a store takes to leave the core. So a sleeper looks once
// more, long after that, before it trusts its doorbell.
inline bool wants_waking(const std::atomic<std::uint32_t>& reasons, std::uint32_t reason) noexcept {
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return (reasons.load(std::memory_order_relaxed) & reason) != 0;
}

struct Rings {
  RingWriter writer;
  const std::atomic<std::uint32_t>* peer_wake = nullptr;
  RingReader reader;
};

}  // namespace polyrail::rail
