// Reads untrusted bytes from front to back. Running past the end gives zeros and is remembered.
#pragma once

#include <polyrail/operation.h>

#include "base/bytes.h"

namespace polyrail::wire {

class Reader {
 public:
  explicit Reader(ConstBytes bytes) noexcept : rest_(bytes) {}

  template <typename T>
  T read() noexcept {
    const ConstBytes field = take(sizeof(T));
    return field.empty() ? T{} : load<T>(field.data());
  }

  ConstBytes take(std::size_t length) noexcept {
    if (length > rest_.size()) {
      complete_ = false;
      rest_ = {};
      return {};
    }
    const ConstBytes field = rest_.first(length);
    rest_ = rest_.subspan(length);
    return field;
  }

  [[nodiscard]] ConstBytes rest() const noexcept { return rest_; }
  // Whether every read so far found its bytes.
  [[nodiscard]] bool complete() const noexcept { return complete_; }

 private:
  ConstBytes rest_;
  bool complete_ = true;
};

}  // namespace polyrail::wire
