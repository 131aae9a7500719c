// A ring in shared memory with one writer and one reader. A link that has a pair of them lets the
// engine read and write small frames in place, with no call for each.
//
// A record starts on a cache line with one word, which holds its stamp, kind and length, so a small
// frame crosses in one line. The reader polls that word; the stamp says that it belongs to this
// lap. The other side can write anything at any time, so each word is read once and checked.
#pragma once

#include <algorithm>
#include <atomic>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/bytes.h"

namespace polyrail::rail {

inline constexpr std::size_t line_bytes = 64;
inline constexpr std::size_t word_bytes = 8;

// A message is the body of an eager frame, whose flags are in the record's word.
enum class Kind : std::uint8_t { frame = 0, chunk = 1, padding = 2, message = 3 };

// The word has 32 bits of stamp, 24 of length, 6 of flags and 2 of kind.
inline constexpr std::size_t most_record_bytes = (std::size_t{1} << 24U) - 1;
inline constexpr std::uint8_t record_flags = 0x3f;

// A stamp is never 0, so that fresh memory holds no record.
constexpr std::uint32_t stamp_of(std::uint64_t position) {
  return static_cast<std::uint32_t>(position / line_bytes) | 0x8000'0000U;
}

// The thread sanitizer pairs a release with an acquire by their address, and the two ends of a ring
// map it at different ones. So for that sanitizer, each also touches a word that its stamp picks.
#if defined(__SANITIZE_THREAD__)
inline std::atomic<std::uint32_t> stand_ins[1024];
inline void show_release(std::uint32_t stamp) noexcept {
  stand_ins[stamp % std::size(stand_ins)].fetch_add(1, std::memory_order_release);
}
inline void show_acquire(std::uint32_t stamp) noexcept {
  stand_ins[stamp % std::size(stand_ins)].load(std::memory_order_acquire);
}
#else
inline void show_release(std::uint32_t /*stamp*/) noexcept {}
inline void show_acquire(std::uint32_t /*stamp*/) noexcept {}
#endif

inline constexpr std::size_t short_frame_bytes = line_bytes - word_bytes;

// The first case spares the arithmetic where the compiler knows that the frame is short.
constexpr std::size_t record_bytes(std::size_t length) {
  return length <= short_frame_bytes ? line_bytes : round_up(word_bytes + length, line_bytes);
}

// Past this length memcpy may turn to `rep movsb`, which overwrites whole lines without fetching
// them.
inline constexpr std::size_t rep_movsb_bytes = 2048 + line_bytes;

// This flag of a chunk says that it was written past the caches.
inline constexpr std::uint8_t bypassed_caches = 1;

// On AMD's Zen 4, writing to a line that the reader's core has only read is three times slower than
// writing to one that it has modified. So the reader dirties the lines that it takes.
inline bool gains_by_dirty_lines() noexcept {
#if defined(__x86_64__)
  return __builtin_cpu_is("amdfam19h");
#else
  return false;
#endif
}
// A shorter record gains nothing by that.
inline constexpr std::size_t least_dirtied_bytes = 256;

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
  explicit RingWriter(RingView ring) noexcept
      : ring_(ring), limit_(ring.size() - line_bytes), free_until_(limit_) {}

  // Returns room for a record's body, or null if there is none yet, with `spare` more bytes. The
  // two may fill at most a third of the ring.
  std::byte* reserve(std::size_t length, std::size_t spare = 0) noexcept {
    const std::size_t size = record_bytes(length);
    const bool fits = tail_ + size <= limit_ && tail_ + size + spare <= free_until_;
    return fits || make_room(size, spare) ? take_room(length) : nullptr;
  }

  // Returns whether try_reserve() has room for any record of up to two lines.
  [[nodiscard]] bool has_two_lines() const noexcept { return tail_ + (2 * line_bytes) <= limit_; }

  // Is like reserve(), but also returns null where it would have to wrap, or to ask how far the
  // reader has come.
  [[gnu::always_inline]] std::byte* try_reserve(std::size_t length) noexcept {
    if (tail_ + record_bytes(length) > limit_) [[unlikely]]
      return nullptr;
    return take_room(length);
  }
  // Is like try_reserve(), where there is known to be room.
  [[gnu::always_inline]] std::byte* take_room(std::size_t length) noexcept {
    const std::size_t size = record_bytes(length);
    const std::uint64_t next = tail_ + size;
    assert(next <= limit_);
    if (size > line_bytes) tainted_until_ = next + ring_.size();
    if (next < tainted_until_) [[unlikely]]
      scrub(next);
    std::byte* const body = next_body();
    if (body == nullptr) __builtin_unreachable();  // spares the caller a second test
    return body;
  }

  // Returns where the body of the next record lies, if that has been reserved.
  [[nodiscard]] std::byte* next_body() const noexcept { return ring_.at(tail_) + word_bytes; }

  // Hands the reserved `body` to the reader. Nothing should come between writing the body's first
  // line and this call, or the polling reader has time to take the line away.
  [[gnu::always_inline]] void publish(std::byte* body, Kind kind, std::size_t length,
                                      std::uint8_t flags = 0) noexcept {
    assert(length <= most_record_bytes && flags <= record_flags);
    const std::uint64_t start = tail_;
    const std::uint32_t top = flags | (static_cast<std::uint32_t>(kind) << 6U);
    const std::uint64_t word =
        stamp_of(start) + (std::uint64_t{static_cast<std::uint32_t>(length) + (top << 24U)} << 32U);
    show_release(stamp_of(start));
    // The release pairs with the acquire in look(), so that a reader who sees the word sees the
    // body.
    std::atomic_ref(*reinterpret_cast<std::uint64_t*>(body - word_bytes))
        .store(word, std::memory_order_release);
    tail_ = start + record_bytes(length);
  }
  void publish(Kind kind, std::size_t length) noexcept { publish(next_body(), kind, length); }

  // In a stream, takes lines from the reader's cache before they are needed: those of the record
  // after next, if it is as long as the last. Before `rep movsb`, that would halve the rate.
  [[gnu::always_inline]] void prefetch(const std::byte* last_body,
                                       std::size_t last_length) const noexcept {
    const std::size_t size = record_bytes(last_length);
    if (size <= 2 * line_bytes) {
      prefetch_to_write(last_body, 7 * line_bytes);  // past the ring's end, it does no harm
    } else if (size <= rep_movsb_bytes && tail_ + (2 * size) <= free_until_) {
      for (std::size_t at = size + line_bytes; at <= 2 * size; at += line_bytes)
        prefetch_to_write(ring_.at(tail_ + at));
    }
  }

  // Does the same for the record after next in a stream of short frames. Their reader keeps up, and
  // its core would take back lines that were asked for any earlier.
  static void prefetch_after_frame(const std::byte* last_body, std::size_t last_length) noexcept {
    const std::size_t size = record_bytes(last_length);
    if (size > 2 * line_bytes) return;
    prefetch_to_write(last_body, 2 * size);
    prefetch_to_write(last_body, (2 * size) + line_bytes);
  }

  // Returns whether the reader has claimed to have read what was never written.
  [[nodiscard]] bool corrupt() const noexcept { return corrupt_; }

 private:
  [[gnu::noinline]] bool make_room(std::size_t size, std::size_t spare) noexcept {
    if (ring_.size() == 0) return false;
    const std::size_t to_end = ring_.size() - ring_.offset(tail_);
    const std::size_t padding = size > to_end ? to_end : 0;
    if (tail_ + padding + size + spare > free_until_) {
      // The acquire pairs with give_back(): the reader is done with what we are about to overwrite.
      const std::uint64_t head = ring_.head().load(std::memory_order_acquire);
      corrupt_ |= tail_ - head > ring_.size();
      if (corrupt_) return false;
      free_until_ = head + ring_.size() - line_bytes;  // one line stays free, for scrub()
      if (tail_ + padding + size + spare > free_until_) return false;
    }
    set_limit();
    if (padding != 0) {
      publish(try_reserve(padding - word_bytes), Kind::padding, padding - word_bytes);
      set_limit();
    }
    return true;
  }

  void set_limit() noexcept {
    limit_ = std::min(free_until_, tail_ - ring_.offset(tail_) + ring_.size());
  }

  // Where the next record will start, an earlier lap may have left payload that looks like a
  // record. The accesses are relaxed: the release in publish() orders them before the reader gets
  // there.
  [[gnu::always_inline]] void scrub(std::uint64_t next) const noexcept {
    const std::atomic_ref word = ring_.word(next);
    if (static_cast<std::uint32_t>(word.load(std::memory_order_relaxed)) == stamp_of(next)) {
      word.store(0, std::memory_order_relaxed);
    }
  }

  RingView ring_;
  std::uint64_t tail_ = 0;
  std::uint64_t limit_ = 0;  // the end of this lap, or free_until_ if that is nearer
  std::uint64_t free_until_ = 0;
  std::uint64_t tainted_until_ = 0;  // beyond this, every line starts with a stamp of the last lap
  bool corrupt_ = false;
};

class RingReader {
 public:
  struct Record {
    Kind kind{};
    std::uint8_t flags = 0;
    std::size_t length = 0;
    const std::byte* body = nullptr;  // null if the record runs past the ring's end
  };

  RingReader() = default;
  explicit RingReader(RingView ring, std::uint64_t position = 0,
                      bool dirties = gains_by_dirty_lines()) noexcept
      : dirties_(dirties),
        ring_(ring),
        head_(position),
        give_back_at_(position + (ring.size() / 8)) {
    aim();
  }

  // Returns the first word of the next record, or 0 if there is none yet. The acquire pairs with
  // the release in publish(), so that the body is visible once the word is.
  [[gnu::always_inline]] [[nodiscard]] std::uint64_t look() const noexcept {
    const std::uint64_t word = std::atomic_ref(*next_).load(std::memory_order_acquire);
    if (static_cast<std::uint32_t>(word) != stamp_) return 0;
    show_acquire(stamp_);
    if (word == 0) __builtin_unreachable();  // no stamp is 0; spares the caller a second test
    return word;
  }

  // Returns what record() would if the word is that of a message with these flags that lies in one
  // line. For any other word, the length is above short_frame_bytes.
  [[gnu::always_inline]] [[nodiscard]] Record as_message(std::uint64_t word,
                                                         std::uint8_t flags) const noexcept {
    const std::uint32_t top = flags | (static_cast<std::uint32_t>(Kind::message) << 6U);
    return {.kind = Kind::message,
            .flags = flags,
            .length = static_cast<std::uint32_t>(word >> 32U) ^ (top << 24U),
            .body = reinterpret_cast<const std::byte*>(next_ + 1)};
  }

  // Returns the record that look() found. It stays in place until it is passed and given back.
  [[gnu::always_inline]] [[nodiscard]] Record record(std::uint64_t word) const noexcept {
    const std::size_t length = (word >> 32U) & most_record_bytes;
    const bool inside =
        length <= short_frame_bytes || ring_.offset(head_) + record_bytes(length) <= ring_.size();
    const auto* const body = reinterpret_cast<const std::byte*>(next_ + 1);
    if (body == nullptr) __builtin_unreachable();  // spares the caller a second test
    return {.kind = static_cast<Kind>(word >> 62U),
            .flags = static_cast<std::uint8_t>((word >> 56U) & record_flags),
            .length = length,
            .body = inside ? body : nullptr};
  }
  [[nodiscard]] bool dirties() const noexcept { return dirties_; }
  // Returns how far the reader has come, in bytes since the start.
  [[nodiscard]] std::uint64_t position() const noexcept { return head_; }
  [[gnu::always_inline]] void pass(const Record& record) noexcept {
    head_ += record_bytes(record.length);
    aim();
  }
  // Does record() and pass() in one call.
  [[gnu::noinline]] Record take(std::uint64_t word) noexcept {
    const Record next = record(word);
    pass(next);
    return next;
  }
  // From now on look() finds nothing.
  void stop() noexcept { next_ = &no_record; }

  // A waiting reader calls this, so that a record of two lines does not cost two misses in a row.
  [[gnu::always_inline]] void prefetch_second_line() const noexcept {
    __builtin_prefetch(reinterpret_cast<const std::byte*>(next_) + line_bytes);
  }

  // Brings a long record's lines to this core. It asks for the first ones all at once, which `rep
  // movsb` does not do. Dirtying would delay a lone record of a few lines, so it is left for
  // wait().
  [[gnu::always_inline]] void fetch_body(const Record& record) noexcept {
    if (record.length < least_dirtied_bytes) return;
    if (dirties_) {
      if (std::exchange(is_streaming_, true) || record.length > rep_movsb_bytes)
        return dirty(record);
      undirtied_ = record;
      return;
    }
    if (record.length <= rep_movsb_bytes) return;
    for (std::size_t at = 0; at < std::min<std::size_t>(record.length, 4096); at += line_bytes)
      __builtin_prefetch(record.body + at);
  }

  // A reader that has found no record calls this.
  [[gnu::always_inline]] void wait() noexcept {
    if (!is_streaming_) [[likely]]
      return;
    is_streaming_ = false;
    dirty(std::exchange(undirtied_, {}));
  }

  [[nodiscard]] bool is_due_to_give_back() const noexcept { return head_ >= give_back_at_; }
  // Frees what was passed, an eighth of the ring at a time, so that a writer who waits for room
  // does not take the head's cache line away after every record. Returns whether it freed anything.
  bool give_back() noexcept {
    if (!is_due_to_give_back()) [[likely]]
      return false;
    give_back_at_ = head_ + (ring_.size() / 8);
    undirtied_ = {};
    // The release orders our reads of the bodies before the writer overwrites them.
    ring_.head().store(head_, std::memory_order_release);
    return true;
  }

 private:
  static inline std::uint64_t no_record = 0;  // it is never written

  static void dirty(const Record& record) noexcept {
    for (std::size_t at = short_frame_bytes; at < record.length; at += line_bytes)
      dirty_line(record.body + at);
  }

  void aim() noexcept {
    next_ = reinterpret_cast<std::uint64_t*>(ring_.at(head_));
    stamp_ = stamp_of(head_);
  }

  std::uint64_t* next_ = &no_record;  // the word that is polled
  std::uint32_t stamp_ = stamp_of(0);
  bool dirties_ = false;
  bool is_streaming_ = false;  // there has been no wait() since the last record worth dirtying
  RingView ring_;
  std::uint64_t head_ = 0;
  std::uint64_t give_back_at_ = UINT64_MAX;
  Record undirtied_;  // The writer has not been given its room back.
};

namespace wake {
inline constexpr std::uint32_t on_news = 1;  // a record, or the end of a claim
inline constexpr std::uint32_t on_room = 2;
}  // namespace wake

// Returns whether a doorbell has to be rung for `reason`, which has just been published.
//
// A fence here would cost every message a round trip between cores. Without it, this load can pass
// the store before it, for as long as a store takes to leave the core. So a sleeper looks once
// more, long after that, before it trusts its doorbell.
inline bool wants_waking(const std::atomic<std::uint32_t>& reasons, std::uint32_t reason) noexcept {
  // The signal fence only keeps the compiler from moving the relaxed load above that store.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return (reasons.load(std::memory_order_relaxed) & reason) != 0;
}

}  // namespace polyrail::rail
