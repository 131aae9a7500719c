// An owned descriptor, which is never 0, 1 or 2, and which a forked child does not inherit.
#pragma once

#include <cerrno>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "os/fork.h"
#include "os/standard_descriptors.h"

namespace polyrail::os {

class Fd {
 public:
  Fd() = default;
  ~Fd() { reset(); }
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    reset();
    fd_ = std::exchange(other.fd_, -1);
    return *this;
  }
  Fd(const Fd&) = delete;
  Fd& operator=(const Fd&) = delete;

  // `call` gives a close-on-exec descriptor, or -1 and errno, and must not block. No fork can come
  // between the call and our noting its result.
  template <typename Call>
  static Fd open(Call call) noexcept {
    const std::lock_guard lock(fork_mutex());
    Fd result;
    result.fd_ = close_in_children(open_above_standard(call));
    return result;
  }

  [[nodiscard]] int get() const noexcept { return fd_; }
  explicit operator bool() const noexcept { return fd_ >= 0; }

  void reset() noexcept {
    if (fd_ >= 0) close_noted(std::exchange(fd_, -1));
  }

 private:
  int fd_ = -1;
};

std::size_t open_file_limit() noexcept;

// "what: reason", with the remedy where the reason is a limit.
std::string describe_error(std::string_view what, int error = errno);
// Throws Error(out_of_resources) for errno.
[[noreturn]] void throw_error(std::string_view what);

}  // namespace polyrail::os
