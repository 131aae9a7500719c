#include "os/userfault.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <polyrail/status.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace polyrail::os {

Userfault::Userfault()
    : fd_(Fd::open([] {
        // User mode only needs no privilege.
        return syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
      })) {
  if (!fd_ && (errno == EMFILE || errno == ENFILE || errno == ENOMEM)) {
    throw_error("cannot make a userfaultfd");
  }
  uffdio_api api{
      .api = UFFD_API,
      .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP,
      .ioctls = 0};
  if (!fd_ || ::ioctl(fd_.get(), UFFDIO_API, &api) != 0) {
    throw Error(Status::unsupported,
                describe_error("cannot make a userfaultfd") +
                    " (it needs Linux 5.11, and a seccomp profile that allows the call)");
  }
  if ((api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP) == 0) {
    throw Error(Status::unsupported, "this kernel's userfaultfd has no write-protect mode");
  }
}

// In write-protect mode, with no page ever protected, no access traps.
bool Userfault::watch(Extent pages) const noexcept {
  uffdio_register request{.range = {.start = pages.begin, .len = pages.size()},
                          .mode = UFFDIO_REGISTER_MODE_WP,
                          .ioctls = 0};
  return ::ioctl(fd_.get(), UFFDIO_REGISTER, &request) == 0;
}

std::optional<MemoryChange> Userfault::read() const noexcept {
  uffd_msg message{};
  if (::read(fd_.get(), &message, sizeof message) != sizeof message) return std::nullopt;
  if (message.event == UFFD_EVENT_REMAP) {
    const std::uint64_t from = message.arg.remap.from;
    return MemoryChange{.extent = {from, from + message.arg.remap.len}};
  }
  return MemoryChange{.extent = {message.arg.remove.start, message.arg.remove.end},
                      .discard = message.event == UFFD_EVENT_REMOVE};
}

// The kernel answers EAGAIN during a change, and only then goes on to refuse the empty range.
bool Userfault::settled() const noexcept {
  uffdio_writeprotect nothing{};
  return ::ioctl(fd_.get(), UFFDIO_WRITEPROTECT, &nothing) != 0 && errno == EINVAL;
}

void Userfault::abandon(int stand_in) const noexcept { ::dup3(stand_in, fd_.get(), O_CLOEXEC); }

}  // namespace polyrail::os
