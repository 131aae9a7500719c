// Descriptors and system calls, as tests use them: a failure ends the test.
#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <span>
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

// Sends `bytes` over a Unix socket with `fd` attached, and returns what sendmsg() does.
inline ssize_t send_with_descriptor(int socket, std::span<const std::byte> bytes, int fd) {
  iovec data{.iov_base = const_cast<std::byte*>(bytes.data()), .iov_len = bytes.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof fd)> control{};
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = control.size();
  cmsghdr* const header = CMSG_FIRSTHDR(&message);
  header->cmsg_len = CMSG_LEN(sizeof fd);
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
  return ::sendmsg(socket, &message, MSG_NOSIGNAL);
}

}  // namespace polyrail::test
