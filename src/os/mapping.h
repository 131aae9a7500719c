// Memory shared with another process. It has no name, so nothing is left behind.
#pragma once

#include <polyrail/operation.h>

#include "base/pinned.h"
#include "os/fd.h"

namespace polyrail::os {

// Zeroed, and sealed against resizing. Empty, with errno, on failure.
Fd make_shared_memory(std::size_t size) noexcept;
// Whether touching any of its first `size` bytes is safe, whatever its maker does later.
bool is_safe_to_map(const Fd& memory, std::size_t size) noexcept;

class Mapping : Pinned {
 public:
  Mapping() = default;
  ~Mapping();

  // Once. False and errno on failure. A forked child does not inherit the mapping.
  [[nodiscard]] bool map(const Fd& memory, std::size_t size) noexcept;
  [[nodiscard]] std::byte* data() const noexcept { return bytes_.data(); }

 private:
  Bytes bytes_;
};

}  // namespace polyrail::os
