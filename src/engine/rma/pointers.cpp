#include "engine/rma/pointers.h"

#include "memory/walk.h"

namespace polyrail::engine {
namespace {

// Gives the region of our own context that this describes, or null. Generations start at random, so
// no other context's region has the same name.
std::shared_ptr<memory::LocalRegion> own_region(Engine& engine,
                                                const memory::RegionDescriptor& region) noexcept {
  if (region.key.generation == 0) return nullptr;
  return engine.regions.find({.id = region.key.id, .generation = region.key.generation}).region;
}

// Nothing can keep the holder of a pointer from reading or from writing, so it needs both rights.
bool allows_pointers(const memory::RegionDescriptor& region) noexcept {
  return region.permits(wire::Verb::read) && region.permits(wire::Verb::write) && !region.on_gpu;
}

}  // namespace

bool may_have_pointers(Engine& engine, const Import& import) noexcept {
  if (import.name.generation == 0) return true;
  const memory::RegionDescriptor& region = *import.descriptor;
  return allows_pointers(region) && (region.is_allocated() || own_region(engine, region));
}

std::byte* point_into(Engine& engine, Import& import, std::uint64_t at) {
  // A description that came from a peer is not trusted with addresses in this process.
  const std::shared_ptr<const memory::LocalRegion> own = own_region(engine, *import.descriptor);
  const memory::RegionDescriptor& region = own ? own->descriptor : *import.descriptor;
  const memory::Part* const part = memory::find_part(region.parts, at);
  if (part == nullptr || !allows_pointers(region)) return nullptr;
  if (own) {
    std::byte* const base = memory::pointer_to(part->address);
    std::shared_ptr<const void> allocation = engine.regions.store().find({base, part->length});
    // Another thread may have revoked the region and freed its memory since it was found.
    if (!own->live()) return nullptr;
    if (allocation) import.mappings.insert(std::move(allocation));
    return base + (at - part->start);
  }
  if (!import.window || import.window->mapped.empty()) return nullptr;
  const auto place = static_cast<std::size_t>(part - region.parts.data());
  import.mappings.insert(import.window->memory->mapping(place));
  return import.window->mapped[place] + (at - part->start);
}

}  // namespace polyrail::engine
