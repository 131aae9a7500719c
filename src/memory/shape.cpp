#include "memory/shape.h"

namespace polyrail::memory {

Shape::Shape(ConstBytes key_bytes)
    : key(wire::decode_key(key_bytes)), seal(wire::seal_of(key_bytes)) {
  std::uint64_t offset = 0;
  for (const wire::Place& place : key.places) {
    parts.push_back({.start = key.by_address ? place.address : offset,
                     .length = place.length,
                     .address = place.address});
    offset += place.length;
  }
}

Status Shape::judge(wire::Verb verb, const Layout& layout, std::size_t value_bytes) const noexcept {
  if (!allows(key.access, right_for(verb))) return Status::access_denied;
  if (!lies_in(layout, parts)) return Status::out_of_bounds;
  if (verb != wire::Verb::atomic) return Status::ok;
  // A value that straddles two buffers counts as misaligned too.
  bool aligned = true;
  for_each_run(layout, parts, 0, layout.bytes, [&](Bytes run) {
    aligned &= (address_of(run.data()) | run.size()) % value_bytes == 0;
  });
  return aligned ? Status::ok : Status::misaligned;
}

}  // namespace polyrail::memory
