// All that a key says of a region. Its owner and a peer that copies directly judge by the same.
#pragma once

#include <vector>

#include "memory/layers.h"
#include "memory/registrar.h"
#include "wire/key.h"
#include "wire/one_sided.h"

namespace polyrail::memory {

constexpr Access right_for(wire::Verb verb) noexcept {
  if (verb == wire::Verb::atomic) return Access::atomic;
  return verb == wire::Verb::write ? Access::write : Access::read;
}

struct RegionDescriptor {
  // Throws Error.
  explicit RegionDescriptor(ConstBytes key_bytes);

  // Whether the key has the right. `fetches` is true for an atomic that wants the previous values.
  [[nodiscard]] bool permits(wire::Verb verb, bool fetches = false) const noexcept {
    return allows(key.access, right_for(verb)) && !(fetches && key.blind_atomics);
  }
  // Whether every buffer is from allocate().
  [[nodiscard]] bool is_allocated() const noexcept;
  // Checks an operation's rights, bounds and alignment. With ok, the layout has been placed in the
  // region. For an atomic, `value_bytes` is the size of one value, a power of two.
  [[nodiscard]] Status judge(wire::Verb verb, Layout& layout, std::size_t value_bytes = 1,
                             bool fetches = false) const {
    if (!permits(verb, fetches)) return Status::access_denied;
    if (!place(layout, parts, order)) return Status::out_of_bounds;
    if (verb != wire::Verb::atomic) return Status::ok;
    if (on_gpu) return Status::unsupported;
    // A value that straddles two buffers counts as misaligned too.
    std::uint64_t edges = 0;
    for_each_run(layout, parts, 0, layout.bytes, [&](Bytes run) {
      // NOLINTNEXTLINE(*.DeadStores): the analyzer misses the capture
      edges |= (key.unaligned_atomics ? 0 : address_of(run.data())) | run.size();
    });
    return (edges & (value_bytes - 1)) == 0 ? Status::ok : Status::misaligned;
  }

  wire::RegionKey key;
  std::uint64_t key_digest;
  std::vector<Part> parts;         // one for each of the key's places
  std::vector<std::size_t> order;  // a BufferOrder

  bool on_gpu = false;                  // some of it is
  std::vector<wire::RailKey> gpu_keys;  // one for each place, if all of it is
};

}  // namespace polyrail::memory
