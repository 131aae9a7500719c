// Keeps descriptors away from the numbers 0, 1 and 2, where a stray printf would write to them.
// The front ends share this header, so it needs nothing of the library.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>

namespace polyrail::os {

inline constexpr int first_own_descriptor = STDERR_FILENO + 1;

// Call it before anything that may open a descriptor, such as a driver. Each closed standard
// descriptor gets a stand-in, which fails reads and writes with EBADF as before and closes on exec.
// A stand-in stays, since closing it could race with the application's dup2() onto its number.
inline void reserve_standard_descriptors() noexcept {
  std::array<pollfd, first_own_descriptor> standard{{{0, 0, 0}, {1, 0, 0}, {2, 0, 0}}};
  // One poll() settles the usual case, but it takes a stand-in for a closed descriptor.
  const bool polled = ::poll(standard.data(), standard.size(), 0) >= 0;
  for (const pollfd& each : standard) {
    if ((polled && (each.revents & POLLNVAL) == 0) || ::fcntl(each.fd, F_GETFD) >= 0) continue;
    int stand_in = ::open("/dev/null", O_PATH | O_CLOEXEC);
    if (stand_in < 0) stand_in = ::open("/", O_PATH | O_CLOEXEC);
    if (stand_in >= first_own_descriptor) ::close(stand_in);  // another thread has filled the gap
  }
}

// Returns what `call` returns: a close-on-exec descriptor, or -1 with errno set. The number is at
// least 3, even if the application closes a standard descriptor meanwhile.
template <typename Call>
int open_above_standard(Call call) noexcept {
  reserve_standard_descriptors();
  const int made = static_cast<int>(call());
  if (made < 0 || made >= first_own_descriptor) return made;
  const int moved = ::fcntl(made, F_DUPFD_CLOEXEC, first_own_descriptor);
  const int error = errno;
  ::close(made);
  errno = error;
  return moved;
}

}  // namespace polyrail::os
