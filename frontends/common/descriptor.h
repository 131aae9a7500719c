// The owner of a file descriptor.
#pragma once

#include <unistd.h>

#include <utility>

#include "../../src/os/standard_descriptors.h"

namespace polyrail {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  // `call` gives a close-on-exec descriptor, or -1 and errno. The result is never 0, 1 or 2.
  template <typename Call>
  static Descriptor open(Call call) noexcept {
    return Descriptor(os::open_above_standard(call));
  }

  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

}  // namespace polyrail
