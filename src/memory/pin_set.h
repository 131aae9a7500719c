// The pins of one operation's buffers. They come from the caches, and go back there at its end.
#pragma once

#include <vector>

#include "memory/gpu_pins.h"
#include "memory/registration_cache.h"

namespace polyrail::memory {

// All that pins memory for one device.
struct Pinner {
  RegistrationCache& host;
  GpuPins& gpu;
};

// A pin of either kind of memory, or why there is none.
struct AnyPin {
  Registration host{};
  std::shared_ptr<const Pin> gpu{};
  int error = 0;  // errno or an objection

  [[nodiscard]] std::uint64_t key() const noexcept { return gpu ? gpu->key : host.key(); }
};

struct PinOutcome {
  std::uint64_t key = 0;
  int error = 0;  // errno or an objection
};

class PinSet : Immovable {
 public:
  PinOutcome pin(Pinner& pinner, const PinRequest& request, const ExportDmabuf& export_dmabuf);

 private:
  std::vector<AnyPin> held_;
};

}  // namespace polyrail::memory
