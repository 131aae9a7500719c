// A first-in, first-out run of bytes that is always contiguous. Its user bounds its size.
#pragma once

#include <polyrail/operation.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <utility>

#include "base/bytes.h"

namespace polyrail {

class ByteQueue {
 public:
  [[nodiscard]] std::size_t size() const noexcept { return tail_ - head_; }
  [[nodiscard]] bool empty() const noexcept { return tail_ == head_; }
  [[nodiscard]] Bytes bytes() const noexcept { return {start() + head_, size()}; }

  // Returns room for `length` more bytes, which grow() then adds. It may move what is queued.
  std::byte* room(std::size_t length) {
    if (!has_room(length)) make_room(length);
    return start() + tail_;
  }
  // Returns whether room() would have nothing to do.
  [[nodiscard]] bool has_room(std::size_t length) const noexcept { return spare() >= length; }
  // end() and spare() describe the room that there is already.
  [[nodiscard]] std::byte* end() const noexcept { return start() + tail_; }
  [[nodiscard]] std::size_t spare() const noexcept { return capacity_ - tail_; }
  // Gives how far end() lies from the start of the storage.
  [[nodiscard]] std::size_t extent() const noexcept { return tail_; }
  void grow(std::size_t length) noexcept { tail_ += length; }

  void pop(std::size_t length) noexcept {
    head_ += length;
    if (head_ == tail_) clear();
  }
  void clear() noexcept { head_ = tail_ = 0; }

  // Moves what is queued to the front, if it is little beside what that frees. Left to room(), the
  // move would come when the queue is longest.
  void slide_if_short() noexcept {
    if (head_ > 2 * size()) slide();
  }

  // Gives the memory back if nothing is queued.
  void trim() noexcept {
    if (empty()) *this = {};
  }

 private:
  // malloc puts a large block 16 bytes into a page, where some CPUs are slow to copy a packet to.
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };

  [[nodiscard]] std::byte* start() const noexcept {
    return reinterpret_cast<std::byte*>(storage_.get());
  }

  void slide() noexcept {
    copy_bytes(start(), start() + head_, size());
    tail_ -= std::exchange(head_, 0);
  }

  // Sliding only when it frees as much as it moves keeps the cost per byte constant.
  [[gnu::noinline]] void make_room(std::size_t length) {
    const std::size_t used = size();
    if (head_ >= used && capacity_ - used >= length) return slide();
    const std::size_t capacity =
        round_up(std::max<std::size_t>((2 * used) + length, 1024), sizeof(Line));
    auto larger = std::make_unique_for_overwrite<Line[]>(capacity / sizeof(Line));
    copy_bytes(reinterpret_cast<std::byte*>(larger.get()), start() + head_, used);
    storage_ = std::move(larger);
    capacity_ = capacity;
    head_ = 0;
    tail_ = used;
  }

  std::unique_ptr<Line[]> storage_;
  std::size_t capacity_ = 0;
  std::size_t head_ = 0;
  std::size_t tail_ = 0;
};

}  // namespace polyrail
