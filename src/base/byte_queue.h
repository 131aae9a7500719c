// A first-in, first-out run of bytes that is always contiguous. Its user bounds its size.
#pragma once

#include <polyrail/operation.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>

#include "base/bytes.h"

namespace polyrail {

class ByteQueue {
 public:
  [[nodiscard]] std::size_t size() const noexcept { return tail_ - head_; }
  [[nodiscard]] bool empty() const noexcept { return tail_ == head_; }
  [[nodiscard]] Bytes bytes() const noexcept { return {storage_.get() + head_, size()}; }

  // Room for `length` more bytes, which grow() then adds. May move what is queued.
  std::byte* room(std::size_t length) {
    if (capacity_ - tail_ < length) make_room(length);
    return storage_.get() + tail_;
  }
  void grow(std::size_t length) noexcept { tail_ += length; }

  void pop(std::size_t length) noexcept {
    head_ += length;
    if (head_ == tail_) head_ = tail_ = 0;
  }

  // Gives the memory back if nothing is queued.
  void trim() noexcept {
    if (empty()) *this = {};
  }

 private:
  // Sliding only when it frees as much as it moves keeps the cost per byte constant.
  void make_room(std::size_t length) {
    const std::size_t used = size();
    if (head_ >= used && capacity_ - used >= length) {
      copy_bytes(storage_.get(), storage_.get() + head_, used);
    } else {
      const std::size_t capacity = std::max<std::size_t>((2 * used) + length, 1024);
      auto larger = std::make_unique_for_overwrite<std::byte[]>(capacity);
      copy_bytes(larger.get(), storage_.get() + head_, used);
      storage_ = std::move(larger);
      capacity_ = capacity;
    }
    head_ = 0;
    tail_ = used;
  }

  std::unique_ptr<std::byte[]> storage_;
  std::size_t capacity_ = 0;
  std::size_t head_ = 0;
  std::size_t tail_ = 0;
};

}  // namespace polyrail
