// What a Region and a Memory are. Each keeps its context alive.
#pragma once

#include <atomic>
#include <memory>

#include "runtime/host.h"

namespace polyrail::runtime {

struct OwnedRegion {
  std::shared_ptr<Host> host;
  std::shared_ptr<memory::LocalRegion> local_region{};
  // The application will hear when the region is quiet, or has been told that it is not. The flag
  // is relaxed, since only the destructor reads it.
  std::atomic<bool> accounted_for{false};
};

struct OwnedMemory {
  std::shared_ptr<Host> host;
  std::shared_ptr<memory::Allocation> allocation{};
};

}  // namespace polyrail::runtime
