#include "os/backing.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <new>
#include <string>

#include "os/control_group.h"
#include "os/fd.h"
#include "os/system.h"

namespace polyrail::os {
namespace {

// The kernel has unlisted mounts for memfds, System V segments and shared anonymous memory: one for
// each size of page. A flag gives a huge page's size as a power of two.
bool is_the_kernels_own(std::uint64_t device) {
  constexpr unsigned size_shift = 26;
  constexpr std::array<unsigned, 4> kinds{0, MFD_HUGETLB, MFD_HUGETLB | (21U << size_shift),
                                          MFD_HUGETLB | (30U << size_shift)};
  return std::ranges::any_of(kinds, [&](unsigned kind) {
    const Fd file = Fd::open([&] { return ::memfd_create("polyrail", MFD_CLOEXEC | kind); });
    struct stat facts{};
    return file && ::fstat(file.get(), &facts) == 0 && facts.st_dev == device;
  });
}

// A mount reads "36 35 0:24 / /dev/shm rw - tmpfs shm rw".
bool is_mounted_in_memory(std::uint64_t device) {
  const std::string mounts = read_text("/proc/thread-self/mountinfo");
  const std::size_t line = mounts.find(fmt::format(" 0:{} ", minor(device)));
  const std::size_t dash = std::min(mounts.find(" - ", line), mounts.size());
  const std::string_view type = std::string_view(mounts).substr(dash);
  return std::ranges::any_of(std::array{" - tmpfs ", " - devtmpfs ", " - hugetlbfs ", " - ramfs "},
                             [&](const char* name) { return type.starts_with(name); });
}

// Returns the bytes that a line such as "MemAvailable:  1024 kB" stands for.
std::uint64_t read_kibibytes(const char* path, std::string_view label, std::uint64_t otherwise) {
  const std::string text = read_text(path);
  const std::size_t digits = text.find_first_of("0123456789", text.find(label));
  if (digits == std::string::npos) return otherwise;
  std::uint64_t value = 0;
  std::from_chars(text.data() + digits, text.data() + text.size(), value);
  return value << 10U;
}

}  // namespace

// The answer is kept only briefly, since a device number goes to another file system after an
// unmount.
bool keeps_files_in_memory(std::uint64_t device) noexcept {
  if (major(device) != 0) return false;
  struct Answer {
    std::uint64_t device = 0;
    Time until{};
    bool in_memory = false;
  };
  thread_local Answer last;
  try {
    if (const Time time = now(); last.device != device || last.until <= time) {
      last = {.device = device,
              .until = time + std::chrono::seconds(1),
              .in_memory = is_the_kernels_own(device) || is_mounted_in_memory(device)};
    }
    return last.in_memory;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

std::uint64_t absent_bytes(Extent extent) noexcept {
  const std::uint64_t page = page_bytes();
  const Extent pages = extent.aligned(page);
  std::array<unsigned char, 4096> states{};
  std::uint64_t resident = 0;
  for (std::uint64_t at = pages.begin; at < pages.end; at += states.size() * page) {
    const std::uint64_t count = std::min<std::uint64_t>((pages.end - at) / page, states.size());
    if (::mincore(reinterpret_cast<void*>(at), count * page, states.data()) != 0) continue;
    resident += std::ranges::count_if(std::span(states).first(count),
                                      [](unsigned state) { return (state & 1U) != 0; });
  }
  return pages.size() - (resident * page);
}

std::uint64_t spare_memory() noexcept {
  try {
    const std::uint64_t limit = group_memory_limit();
    const std::uint64_t used = read_kibibytes("/proc/thread-self/status", "VmRSS:", 0);
    return std::min(read_kibibytes("/proc/meminfo", "MemAvailable:", total_memory()),
                    limit - std::min(used, limit));
  } catch (const std::bad_alloc&) {
    return 0;
  }
}

}  // namespace polyrail::os
