#include "os/mapping.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "os/system.h"

namespace polyrail::os {
namespace {

constexpr int size_seals = F_SEAL_SHRINK | F_SEAL_GROW;

}  // namespace

Fd make_shared_memory(std::size_t size) noexcept {
  if (size > file_size_limit()) {
    errno = EFBIG;
    return {};
  }
  Fd memory = Fd::open([] { return memfd_create("polyrail", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (memory && (ftruncate(memory.get(), static_cast<off_t>(size)) != 0 ||
                 fcntl(memory.get(), F_ADD_SEALS, size_seals | F_SEAL_SEAL) != 0)) {
    memory.reset();
  }
  return memory;
}

// Huge pages can run out at a fault, which would be a SIGBUS; so only plain tmpfs will do.
bool is_safe_to_map(const Fd& memory, std::size_t size) noexcept {
  const int seals = fcntl(memory.get(), F_GET_SEALS);
  struct statfs system{};
  return seals >= 0 && (seals & size_seals) == size_seals && size_of(memory) >= size &&
         fstatfs(memory.get(), &system) == 0 && system.f_type == TMPFS_MAGIC;
}

std::uint64_t size_of(const Fd& memory) noexcept {
  struct stat file{};
  return fstat(memory.get(), &file) == 0 ? file.st_size : 0;
}

bool commit_if_strict(const Fd& memory, std::uint64_t offset, std::size_t size) {
  static const bool strict = read_line("/proc/sys/vm/overcommit_memory") == "2";
  return !strict ||
         fallocate(memory.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(size)) == 0;
}

void free_pages(const Fd& memory, std::uint64_t offset, std::size_t size) noexcept {
  fallocate(memory.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
            static_cast<off_t>(size));
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

bool Mapping::map(const Fd& memory, std::size_t size, std::uint64_t offset,
                  InChild in_child) noexcept {
  void* const start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(),
                           static_cast<off_t>(offset));
  if (start == MAP_FAILED) return false;
  if (in_child == InChild::absent) madvise(start, size, MADV_DONTFORK);
  bytes_ = {static_cast<std::byte*>(start), size};
  return true;
}

}  // namespace polyrail::os
