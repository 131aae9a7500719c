#include "os/mapping.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

namespace polyrail::os {
namespace {

constexpr int size_seals = F_SEAL_SHRINK | F_SEAL_GROW;

}  // namespace

Fd make_shared_memory(std::size_t size) noexcept {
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
  struct stat file{};
  struct statfs system{};
  return seals >= 0 && (seals & size_seals) == size_seals && fstat(memory.get(), &file) == 0 &&
         static_cast<std::size_t>(file.st_size) >= size && fstatfs(memory.get(), &system) == 0 &&
         system.f_type == TMPFS_MAGIC;
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

bool Mapping::map(const Fd& memory, std::size_t size) noexcept {
  void* const start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (start == MAP_FAILED) return false;
  madvise(start, size, MADV_DONTFORK);
  bytes_ = {static_cast<std::byte*>(start), size};
  return true;
}

}  // namespace polyrail::os
