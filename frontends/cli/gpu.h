// The first CUDA device, through the driver's API. The driver is loaded only when one of these is
// made, so the command runs without it.
#pragma once

#include <polyrail/operation.h>

#include <cstddef>
#include <string>
#include <vector>

#include "base/immovable.h"

namespace polyrail::cli {

// Its context is current on the thread that made it, which alone may use it. A failure throws.
class Gpu : Immovable {
 public:
  Gpu();
  ~Gpu();

  [[nodiscard]] std::string name() const;
  // Gives memory that has been written to, and is freed with this object. It is empty if the device
  // has too little.
  Bytes allocate(std::size_t size);

  // Either side may be on the host.
  void start_copy(Bytes to, ConstBytes from) const;
  void await_copies() const;
  void copy(Bytes to, ConstBytes from) const {
    start_copy(to, from);
    await_copies();
  }

 private:
  std::vector<void*> allocations_;
};

}  // namespace polyrail::cli
