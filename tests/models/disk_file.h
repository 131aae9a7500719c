// A shared mapping of a file on disk, for the tests of what must not be pinned.
#pragma once

#include <fcntl.h>

#include <filesystem>
#include <string>

#include "support/pages.h"

namespace polyrail::test {

class DiskFile {
 public:
  explicit DiskFile(std::size_t bytes) : pages_(bytes / page) {
    const Descriptor file(mkostemp(path_.data(), O_CLOEXEC), "mkostemp");
    checked(ftruncate(file.get(), static_cast<off_t>(bytes)), "ftruncate");
    map_at(pages_.all(), MAP_FIXED | MAP_SHARED, file.get());
  }
  ~DiskFile() { unlink(path_.c_str()); }
  DiskFile(const DiskFile&) = delete;
  DiskFile& operator=(const DiskFile&) = delete;

  [[nodiscard]] std::span<std::byte> all() const { return pages_.all(); }

 private:
  // It lies beside the test program, since the folder for temporary files is often in memory.
  std::string path_ = std::filesystem::read_symlink("/proc/self/exe").string() + ".XXXXXX";
  Pages pages_;
};

}  // namespace polyrail::test
