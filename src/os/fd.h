// An owned descriptor, which is never 0, 1 or 2, and which a forked child does not inherit.
#pragma once

#include <cerrno>
#include <mutex>
#include <string>
#include <string_view>

#include "os/fd_owner.h"
#include "os/fork.h"
#include "os/standard_descriptors.h"

namespace polyrail::os {

class Fd : public FdOwner<close_noted> {
 public:
  Fd() = default;

  // `call` gives a close-on-exec descriptor, or -1 and errno, and must not block. No fork can come
  // between the call and our noting its result.
  template <typename Call>
  static Fd open(Call call) noexcept {
    const std::lock_guard lock(fork_mutex());
    return Fd(close_in_children(open_above_standard(call)));
  }

 private:
  explicit Fd(int fd) noexcept : FdOwner(fd) {}
};

std::size_t open_file_limit() noexcept;

// Returns "what: reason", with the remedy where the reason is a limit.
std::string describe_error(std::string_view what, int error = errno);
// Throws Error(out_of_resources) for errno.
[[noreturn]] void throw_error(std::string_view what);

}  // namespace polyrail::os
