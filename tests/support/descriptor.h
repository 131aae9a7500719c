// Descriptors and system calls, as tests use them: a failure ends the test.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "support/patience.h"

namespace polyrail::test {

template <typename Result>
Result checked(Result result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(int fd, const char* call) : fd_(checked(fd, call)) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) ::close(fd_);
  }

  [[nodiscard]] int get() const { return fd_; }

 private:
  int fd_ = -1;
};

inline bool readable(int fd, std::chrono::milliseconds timeout) {
  pollfd wanted{.fd = fd, .events = POLLIN, .revents = 0};
  return TEMP_FAILURE_RETRY(::poll(&wanted, 1, static_cast<int>(timeout.count()))) > 0;
}

}  // namespace polyrail::test
