// All that a key says of a region. Its owner and a peer that copies directly judge by the same.
#pragma once

#include <vector>

#include "memory/registrar.h"
#include "memory/walk.h"
#include "wire/key.h"
#include "wire/one_sided.h"

namespace polyrail::memory {

constexpr Access right_for(wire::Verb verb) noexcept {
  if (verb == wire::Verb::atomic) return Access::atomic;
  return verb == wire::Verb::write ? Access::write : Access::read;
}

struct Shape {
  // Throws Error.
  explicit Shape(ConstBytes key_bytes);

  // Whether the region allows it. `value_bytes` is the size of one value, in an atomic only.
  [[nodiscard]] Status judge(wire::Verb verb, const Layout& layout,
                             std::size_t value_bytes = 1) const noexcept;

  wire::RegionKey key;
  std::uint64_t seal;
  std::vector<Part> parts;  // one for each of the key's places

  bool on_gpu = false;                  // some of it is
  std::vector<wire::RailKey> gpu_keys;  // one for each place, if all of it is
  // On its owner's board. A release that knows nothing of GPU memory must find no slot in the key,
  // or it would copy directly. So there it stands in place of the rail keys' fork phase.
  std::uint64_t slot;
};

}  // namespace polyrail::memory
