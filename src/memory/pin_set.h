// The pins of one operation's or one region's buffers. Each is made when a device first needs it,
// and kept until the end. Thread-safe.
#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "memory/gpu_pins.h"
#include "memory/registration_cache.h"

namespace polyrail::memory {

// All that pins memory for one device.
struct Pinner {
  RegistrationCache& host;
  GpuPins& gpu;
};

class PinSet : Pinned {
 public:
  // Gives 0 and sets `key`, or errno. The buffer is not empty, and is the host's unless it has an
  // allocation.
  int pin(Pinner& pinner, ConstBytes buffer, const device::Allocation* allocation, Access access,
          const ExportDmabuf& export_dmabuf, std::uint64_t& key);
  // For a region that is revoked and quiet: keeps none cached, as peers know their keys.
  void clear() noexcept {
    for (auto& entry : held_) entry.second.host.discard();
    held_.clear();
  }

 private:
  struct Held {
    Registration host;
    std::shared_ptr<const Pin> gpu;
  };

  std::mutex mutex_;
  std::map<std::tuple<const Registrar*, const std::byte*, std::size_t, Access>, Held> held_;
};

}  // namespace polyrail::memory
