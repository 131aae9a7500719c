// Where one cache has found watched mappings. The records only say how to divide a buffer among
// mappings: the kernel is asked about each at every use. It knows nothing of threads.
#pragma once

#include <map>

#include "memory/unmap_monitor.h"

namespace polyrail::memory {

class Watches {
 public:
  struct Found {
    os::Watch state = os::Watch::missing;
    os::Extent mappings{};  // with `kept`, the watched memory around the buffer
  };

  explicit Watches(UnmapMonitor& monitor) noexcept : monitor_(monitor) {}

  // Sees to it that the buffer is watched, if it can be. Where it was already, that takes one
  // system call for each mapping that it lies in.
  Found ensure(os::Extent buffer) noexcept;
  // Takes note that nothing is mapped there any more.
  void forget(os::Extent extent) noexcept;

 private:
  [[nodiscard]] Found confirm(os::Extent pages) const noexcept;
  Found begin(os::Extent pages) noexcept;
  void record(os::Extent mapping) noexcept;

  UnmapMonitor& monitor_;
  std::map<std::uint64_t, os::Extent> by_end_;  // they do not overlap
};

}  // namespace polyrail::memory
