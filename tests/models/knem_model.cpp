// Numbers and layouts are spelt out here, and owe nothing to the library's own definitions. Pages
// that are still mapped are reached through /proc/PID/mem, and the others lie in a shared file.
#include "models/knem_model.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <mutex>
#include <span>
#include <sstream>

#include "support/descriptor.h"

#define NEXT(function) reinterpret_cast<decltype(&::function)>(dlsym(RTLD_NEXT, #function))

namespace polyrail::test {
namespace {

struct Segment {
  std::uint64_t base, length;
};

struct CreateRegion {
  const Segment* segments;
  std::uint32_t count, flags, protection, pad;
  std::uint64_t cookie;
};

struct InlineCopy {
  const Segment* segments;
  std::uint32_t count, write;
  std::uint64_t cookie, offset;
  std::uint32_t flags, status, async_index, pad;
};

constexpr std::uint32_t pending = 0;
constexpr std::uint32_t success = 1;
constexpr std::uint32_t failed = 2;

// Of the mapping in which a region starts.
struct Backing {
  bool is_private = false;
  bool writable = false;
  bool on_disk = false;  // and shared
};

struct Region {
  bool live = false;
  std::uint32_t protection = 0;
  Segment range{};
  Backing backing{};
  uid_t user = 0;
  std::uint64_t kept_at = 0;  // where its first byte would lie in the file of old pages
  std::size_t losses = 0;
  std::array<Segment, 8> lost{};  // the parts that lie in that file
  std::uint64_t written = 0;
  pid_t child = 0;       // that shares its pages
  Segment childs_own{};  // but for these
};

// One for each open().
struct Opening {
  std::atomic<pid_t> pid;  // 0 if free
  std::atomic<int> fd;
  bool writable;
  std::array<Region, 256> regions;
};

// Shared between the processes.
struct Driver {
  void lock() {
    while (locked.exchange(true)) sched_yield();
  }
  void unlock() { locked = false; }

  std::atomic<bool> locked;
  KnemModule module;
  int old_pages;
  std::uint64_t old_pages_end;
  int region_error;
  bool copies_fail;
  bool cookies_forgotten;
  KnemCounts counts;
  std::array<Opening, 16> openings;
};

Driver* driver = nullptr;
std::function<void()> copy_hook;
std::atomic<bool> copy_hook_armed;
std::atomic<unsigned long> forgotten_ioctl;
std::atomic<uid_t> user_offset;
pid_t forking = 0;

void insist(bool condition, const char* complaint) {
  if (condition) return;
  std::fprintf(stderr, "KNEM model: %s\n", complaint);
  std::abort();
}

// A child's copy of a descriptor is not one: closing it is not the last close.
Opening* opening_of(int fd) {
  if (driver == nullptr) return nullptr;
  for (Opening& opening : driver->openings) {
    if (opening.pid != 0 && opening.fd == fd && opening.pid == getpid()) return &opening;
  }
  return nullptr;
}

constexpr std::uint32_t cookie_mask = 0x5a5a5a5a;

std::uint64_t cookie_of(const Opening& opening, const Region& region) {
  const std::uint64_t number = &opening - driver->openings.data() + 1;
  return (number << 32U) | ((&region - opening.regions.data()) ^ cookie_mask);
}

std::pair<Opening*, Region*> look_up(std::uint64_t cookie) {
  const std::uint64_t number = (cookie >> 32U) - 1;
  const std::uint32_t index = static_cast<std::uint32_t>(cookie) ^ cookie_mask;
  if (number >= driver->openings.size()) return {};
  Opening& opening = driver->openings.at(number);
  if (index >= opening.regions.size() || !opening.regions.at(index).live) return {};
  return {&opening, &opening.regions.at(index)};
}

int open_device(int flags) {
  errno = driver == nullptr ? ENOENT : driver->module.open_error;
  if (errno != 0) return -1;
  const int fd = memfd_create("knem", (flags & O_CLOEXEC) != 0 ? MFD_CLOEXEC : 0);
  if (fd < 0) return fd;
  const std::lock_guard lock(*driver);
  auto* const opening =
      std::ranges::find(driver->openings, 0, [](auto& each) { return each.pid.load(); });
  insist(opening != driver->openings.end(), "too many descriptors");
  opening->writable = (flags & O_ACCMODE) != O_RDONLY;
  opening->fd = fd;
  opening->pid = getpid();
  return fd;
}

uid_t real_user() { return getuid() + user_offset; }

Backing backing_of(std::uint64_t address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    char dash = 0;
    std::string rights;
    std::istringstream(line) >> std::hex >> begin >> dash >> end >> rights;
    if (address < begin || address >= end) continue;
    const std::string path = line.substr(std::min(line.find('/'), line.size()));
    struct statfs system{};
    return {.is_private = rights.ends_with('p'),
            .writable = rights[1] == 'w',
            .on_disk = rights.ends_with('s') && statfs(path.c_str(), &system) == 0 &&
                       system.f_type != TMPFS_MAGIC};
  }
  return {};
}

Descriptor open_memory(pid_t pid) {
  const int opened = open(("/proc/" + std::to_string(pid) + "/mem").c_str(), O_RDWR | O_CLOEXEC);
  return opened < 0 ? Descriptor() : Descriptor(opened, "open");
}

int create_region(Opening& opening, CreateRegion& request) {
  insist(request.count == 1 && request.flags == 0, "only plain regions are modelled");
  insist(request.protection != 0 && (request.protection & ~(PROT_READ | PROT_WRITE)) == 0,
         "bad protection");
  const Segment range = request.segments[0];
  const std::uint64_t first_page = range.base - (range.base % getpagesize());
  const int populate =
      (request.protection & PROT_WRITE) != 0 ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  if (madvise(reinterpret_cast<void*>(first_page), range.base + range.length - first_page,
              populate) != 0) {
    return EFAULT;
  }
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);  // Yama guards /proc/PID/mem too
  const Backing backing = backing_of(range.base);

  const std::lock_guard lock(*driver);
  if (driver->region_error != 0) return driver->region_error;
  auto* const region = std::ranges::find(opening.regions, false, &Region::live);
  if (region == opening.regions.end()) return ENOMEM;
  *region = {.live = true,
             .protection = request.protection,
             .range = range,
             .backing = backing,
             .user = real_user(),
             .kept_at = driver->old_pages_end};
  driver->old_pages_end += range.length;
  ++driver->counts.created;
  request.cookie = cookie_of(opening, *region);
  return 0;
}

int destroy_region(const Opening& opening, std::uint64_t cookie) {
  const std::lock_guard lock(*driver);
  const auto [owner, region] = look_up(cookie);
  insist(owner == &opening, "destroying a region that is gone, or another's");
  region->live = false;
  return 0;
}

// Shortens `part` to its first stretch that is all lost or all mapped, and says whether lost.
bool first_stretch(const Region& region, Segment& part) {
  for (const Segment& lost : std::span(region.lost).first(region.losses)) {
    if (lost.base > part.base) {
      part.length = std::min(part.length, lost.base - part.base);
    } else if (lost.base + lost.length > part.base) {
      part.length = std::min(part.length, lost.base + lost.length - part.base);
      return true;
    }
  }
  return false;
}

// Returns how many bytes it moved, or -1.
ssize_t move_stretch(const Region& region, int memory, Segment part, void* local, bool write) {
  const bool lost = first_stretch(region, part);
  const int file = lost ? driver->old_pages : memory;
  const auto at =
      static_cast<off_t>(lost ? region.kept_at + part.base - region.range.base : part.base);
  if (!write) return pread(file, local, part.length, at);
  const Segment own = region.childs_own;
  if (region.child != 0 &&
      (part.base < own.base || part.base + part.length > own.base + own.length)) {
    // It fails if the child has ended.
    std::ignore =
        pwrite(open_memory(region.child).get(), local, part.length, static_cast<off_t>(part.base));
  }
  return pwrite(file, local, part.length, at);
}

// It holds no lock while it copies, so destroying the region does not wait for it.
int inline_copy(InlineCopy& request) {
  insist(request.flags == 0, "only plain copies are modelled");
  if (copy_hook_armed.exchange(false)) std::exchange(copy_hook, {})();
  std::unique_lock lock(*driver);
  const auto [owner, found] = look_up(request.cookie);
  if (found == nullptr || driver->cookies_forgotten) return EINVAL;
  const Region region = *found;
  const pid_t pid = owner->pid;
  const bool fails = driver->copies_fail;
  lock.unlock();

  if (region.user != real_user()) return EPERM;
  if ((region.protection & (request.write != 0 ? PROT_WRITE : PROT_READ)) == 0) return EACCES;
  const Descriptor memory = open_memory(pid);
  if (memory.get() < 0) return EINVAL;  // the owner has died, and its regions with it
  request.status = (driver->module.forced_flags & 0xeU) != 0 ? pending : fails ? failed : success;

  std::uint64_t offset = request.offset;
  bool cut_short = false;
  for (Segment local : std::span(request.segments, request.count)) {
    while (request.status == success && local.length != 0 && offset < region.range.length) {
      const Segment part{region.range.base + offset,
                         std::min(local.length, region.range.length - offset)};
      const ssize_t moved = move_stretch(region, memory.get(), part,
                                         reinterpret_cast<void*>(local.base), request.write != 0);
      if (moved < 0 && errno == EFAULT && request.write != 0) return EFAULT;
      if (moved <= 0) {
        request.status = failed;
        break;
      }
      local = {local.base + moved, local.length - moved};
      offset += moved;
    }
    cut_short |= request.status == success && local.length != 0;
  }
  lock.lock();
  driver->counts.bytes_copied += offset - request.offset;
  if (request.write != 0) found->written += offset - request.offset;
  driver->counts.cut_short += cut_short ? 1 : 0;
  return 0;
}

int command(Opening& opening, unsigned long request, void* argument) {
  if (!opening.writable) return EBADF;
  switch (request) {
    case 0x40104b10: {
      const std::array info{driver->module.abi, 0U, 0U, driver->module.forced_flags};
      std::memcpy(argument, info.data(), sizeof info);
      return 0;
    }
    case 0xc0204b21:
      return create_region(opening, *static_cast<CreateRegion*>(argument));
    case 0x80084b22:
      return destroy_region(opening, *static_cast<std::uint64_t*>(argument));
    case 0x80304b33:
      return inline_copy(*static_cast<InlineCopy*>(argument));
    default:
      insist(false, "unknown ioctl");
      return EINVAL;
  }
}

void keep_old_pages(Region& region, std::uint64_t begin, std::uint64_t end) {
  end = std::min(end, region.range.base + region.range.length);
  for (std::uint64_t at = std::max(begin, region.range.base); at < end;) {
    Segment part{at, end - at};
    if (!first_stretch(region, part)) {
      const auto place = static_cast<off_t>(region.kept_at + at - region.range.base);
      // Past the sanitizers, as whole pages hold more than the buffer. It fails for memory that
      // free() has unmapped already.
      if (syscall(SYS_pwrite64, driver->old_pages, at, part.length, place) > 0) {
        insist(region.losses < region.lost.size(), "a region lost too many parts");
        region.lost.at(region.losses++) = part;
      }
    }
    at += part.length;
  }
}

// Gives `visit` each region of that process, and the pages of the range.
template <typename Visit>
void for_regions_of(pid_t pid, void* address, std::size_t length, Visit visit) {
  if (driver == nullptr) return;
  const auto begin = reinterpret_cast<std::uintptr_t>(address);
  const std::size_t page = getpagesize();
  const std::lock_guard lock(*driver);
  for (Opening& opening : driver->openings) {
    if (opening.pid == 0 || opening.pid != pid) continue;
    for (Region& region : opening.regions) {
      if (region.live) visit(region, begin, begin + ((length + page - 1) / page * page));
    }
  }
}

void before_pages_go(void* address, std::size_t length) {
  if (driver != nullptr) for_regions_of(getpid(), address, length, keep_old_pages);
}

void before_pages_become_writable(void* address, std::size_t length) {
  for_regions_of(getpid(), address, length, [](Region& region, auto begin, auto end) {
    if (region.backing.is_private && !region.backing.writable) keep_old_pages(region, begin, end);
  });
}

void before_pages_are_unshared(void* address, std::size_t length) {
  for_regions_of(getppid(), address, length, [](Region& region, auto begin, auto end) {
    if (region.child == getpid()) region.childs_own = {begin, end - begin};
  });
}

void before_fork() { forking = getpid(); }

void in_parent() {
  for_regions_of(getpid(), nullptr, SIZE_MAX / 2, [](Region& region, auto begin, auto end) {
    if (region.backing.is_private) keep_old_pages(region, begin, end);
  });
}

void in_child() {
  for_regions_of(forking, nullptr, 0, [](Region& region, auto, auto) {
    if (!region.backing.is_private) return;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    region.child = getpid();
    region.childs_own = {};
  });
}

}  // namespace

void load_knem(const KnemModule& module) {
  if (driver == nullptr) pthread_atfork(before_fork, in_parent, in_child);
  driver =
      new (mmap(nullptr, sizeof(Driver), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
          Driver{};
  driver->module = module;
  driver->old_pages = checked(memfd_create("old pages", MFD_CLOEXEC), "memfd_create");
}

KnemCounts knem_counts() {
  const std::lock_guard lock(*driver);
  KnemCounts counts = driver->counts;
  for (const Opening& opening : driver->openings) {
    for (const Region& region : opening.regions) {
      if (!region.live) continue;
      ++counts.regions;
      counts.pinned_bytes += region.range.length;
      if (region.backing.on_disk) counts.unflushable_bytes += region.written;
    }
  }
  return counts;
}

void refuse_knem_regions(int error) {
  const std::lock_guard lock(*driver);
  driver->region_error = error;
}

void fail_knem_copies(bool fail) {
  const std::lock_guard lock(*driver);
  driver->copies_fail = fail;
}

void forget_knem_cookies() {
  const std::lock_guard lock(*driver);
  driver->cookies_forgotten = true;
}

void pose_as_another_real_user() { user_offset = 1; }

void before_next_knem_copy(std::function<void()> action) {
  copy_hook = std::move(action);
  copy_hook_armed = true;
}

void forget_ioctl(unsigned long request) { forgotten_ioctl = request; }

// The C library's headers give these parameters reserved names.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int open(const char* path, int flags, ...) {
  std::va_list list;
  va_start(list, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(list, mode_t) : 0;
  va_end(list);
  static const auto next = NEXT(open);
  return std::strcmp(path, "/dev/knem") == 0 ? open_device(flags) : next(path, flags, mode);
}

int close(int fd) {
  if (Opening* const opening = opening_of(fd)) {
    const std::lock_guard lock(*driver);
    opening->regions = {};
    opening->pid = 0;
  }
  static const auto next = NEXT(close);
  return next(fd);
}

int ioctl(int fd, unsigned long request, ...) noexcept {
  std::va_list list;
  va_start(list, request);
  void* const argument = va_arg(list, void*);
  va_end(list);
  static const auto next = NEXT(ioctl);
  Opening* const opening = opening_of(fd);
  if (opening == nullptr && request != forgotten_ioctl) return next(fd, request, argument);
  errno = opening != nullptr ? command(*opening, request, argument) : ENOTTY;
  return errno == 0 ? 0 : -1;
}

int munmap(void* address, std::size_t length) noexcept {
  before_pages_go(address, length);
  static const auto next = NEXT(munmap);
  return next(address, length);
}

// The thread sanitizer calls it before it can run instrumented code.
__attribute__((no_sanitize("thread"))) void* mmap(void* address, std::size_t length, int protection,
                                                  int flags, int fd, off_t offset) noexcept {
  if ((flags & MAP_FIXED) != 0) before_pages_go(address, length);
  return NEXT(mmap)(address, length, protection, flags, fd, offset);
}

__attribute__((no_sanitize("thread"))) int mprotect(void* address, std::size_t length,
                                                    int protection) noexcept {
  if (driver != nullptr && (protection & PROT_WRITE) != 0)
    before_pages_become_writable(address, length);
  return NEXT(mprotect)(address, length, protection);
}

int madvise(void* address, std::size_t length, int advice) noexcept {
  if (advice == MADV_DONTNEED) before_pages_go(address, length);
  if (advice == MADV_POPULATE_WRITE) before_pages_are_unshared(address, length);
  static const auto next = NEXT(madvise);
  return next(address, length, advice);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace polyrail::test
