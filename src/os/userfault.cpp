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
        // With UFFD_USER_MODE_ONLY, the call needs no privilege.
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
                    " (it needs Linux 5.13, and a seccomp profile that allows the call)");
  }
  if ((api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP) == 0) {
    throw Error(Status::unsupported, "this kernel's userfaultfd has no write-protect mode");
  }
  static constexpr std::byte never_watched{};
  if (check(Extent::of({&never_watched, 1}).aligned(page_bytes())) != Watch::missing) {
    throw Error(Status::unsupported,
                "this kernel's userfaultfd cannot tell what it watches (it needs Linux 5.13)");
  }
}

// In write-protect mode, with no page ever protected, no access traps.
bool Userfault::watch(Extent pages) const noexcept {
  uffdio_register request{.range = {.start = pages.begin, .len = pages.size()},
                          .mode = UFFDIO_REGISTER_MODE_WP,
                          .ioctls = 0};
  return ::ioctl(fd_.get(), UFFDIO_REGISTER, &request) == 0;
}

std::optional<MemoryEvent> Userfault::read() const noexcept {
  uffd_msg message{};
  if (::read(fd_.get(), &message, sizeof message) != sizeof message) return std::nullopt;
  if (message.event == UFFD_EVENT_REMAP) {
    const std::uint64_t from = message.arg.remap.from;
    const std::uint64_t to = message.arg.remap.to;
    const std::uint64_t length = message.arg.remap.len;
    return MemoryEvent{.change = {.extent = {from, from + length}}, .moved_to = {to, to + length}};
  }
  return MemoryEvent{.change = {.extent = {message.arg.remove.start, message.arg.remove.end},
                                .discard = message.event == UFFD_EVENT_REMOVE}};
}

// The kernel answers EAGAIN during a change, then ENOENT unless one watched mapping holds the
// range, and only then refuses this request for anonymous memory, having touched no page.
// UFFDIO_WRITEPROTECT would tell as much, but it rewrites the entry of every page.
Watch Userfault::check(Extent pages) const noexcept {
  uffdio_continue request{
      .range = {.start = pages.begin, .len = pages.size()}, .mode = 0, .mapped = 0};
  const int error = ::ioctl(fd_.get(), UFFDIO_CONTINUE, &request) == 0 ? 0 : errno;
  if (error == EINVAL) return Watch::kept;
  return error == EAGAIN ? Watch::changing : Watch::missing;
}

void Userfault::abandon(int stand_in) const noexcept { ::dup3(stand_in, fd_.get(), O_CLOEXEC); }

}  // namespace polyrail::os
