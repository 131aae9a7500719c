// Owns a file descriptor. The front ends share this header, so it needs nothing of the library.
#pragma once

#include <utility>

namespace polyrail::os {

template <void (*Close)(int) noexcept>
class FdOwner {
 public:
  FdOwner() = default;
  ~FdOwner() { reset(); }
  FdOwner(FdOwner&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  FdOwner& operator=(FdOwner&& other) noexcept {
    reset();
    fd_ = std::exchange(other.fd_, -1);
    return *this;
  }

  [[nodiscard]] int get() const noexcept { return fd_; }
  explicit operator bool() const noexcept { return fd_ >= 0; }

  void reset() noexcept {
    if (fd_ >= 0) Close(std::exchange(fd_, -1));
  }

 protected:
  explicit FdOwner(int fd) noexcept : fd_(fd) {}

 private:
  int fd_ = -1;
};

}  // namespace polyrail::os
