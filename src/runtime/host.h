// A Host is what a Context holds: all that its endpoints share. The parts that can change are
// thread-safe.
#pragma once

#include <polyrail/config.h>

#include "base/log.h"
#include "base/settings.h"
#include "cuda/gpus.h"
#include "memory/pinning.h"
#include "memory/region_table.h"
#include "os/fork.h"
#include "runtime/rails.h"
#include "runtime/service.h"
#include "runtime/sweeper.h"

namespace polyrail::runtime {

class Host {
 public:
  // Throws Error.
  explicit Host(const Config& config);

  const os::Birth birth;
  const LoadedSettings settings;
  const Log log;
  const RailInventory rails;
  memory::Pinning pinning;
  cuda::Gpus gpus;
  memory::RegionTable regions;
  Sweeper sweeper;
  Service service;
};

// Throws Error(forked) if `birth` was in another process.
void require_own(const os::Birth& birth);

}  // namespace polyrail::runtime
