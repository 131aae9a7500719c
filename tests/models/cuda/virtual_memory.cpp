// Virtual memory management: blocks, reservations, mappings, and export by descriptor.
#include <fcntl.h>

#include <algorithm>
#include <bit>

#include "models/cuda/state.h"

namespace polyrail::test::cuda::model {
namespace {

constexpr std::size_t granule = std::size_t{2} << 20U;

int device_in(const BlockProperties& properties) {
  require(properties.type == pinned_allocation && properties.location.type == on_device);
  require(properties.handle_types == 0 || properties.handle_types == by_descriptor,
          Result::not_supported);
  return device_of(properties.location.id);
}

BlockReference& reference_to(BlockHandle handle) {
  const auto found = state().blocks.find(handle);
  if (found == state().blocks.end() || found->second.count == 0) {
    violation("a handle of physical memory was used after its release");
  }
  return found->second;
}

BlockHandle add_reference(std::shared_ptr<Block> block) {
  const auto handle = state().new_handle<BlockHandle>();
  state().blocks[handle] = {.block = std::move(block)};
  return handle;
}

// The range must consist of whole mappings, with no gap.
std::vector<std::shared_ptr<Mapping>> whole_mappings(Pointer start, std::size_t size) {
  std::vector<std::shared_ptr<Mapping>> found;
  require(size != 0);
  for (Pointer at = start; at != start + size; at = found.back()->end()) {
    const auto& mapping = found.emplace_back(state().space.find(at));
    require(mapping && mapping->kind == Kind::mapped && mapping->start == at &&
            mapping->end() <= start + size);
  }
  return found;
}

}  // namespace

Result granularity(std::size_t* size, const BlockProperties* properties, int option) {
  device_in(*properties);
  require(option == 0 || option == 1);
  *size = granule;
  return Result::success;
}

Result create_block(BlockHandle* block, std::size_t size, const BlockProperties* properties,
                    std::uint64_t flags) {
  require(flags == 0 && size != 0 && size % granule == 0);
  *block = add_reference(make_block(size, device_in(*properties), properties->handle_types));
  return Result::success;
}

Result release_block(BlockHandle block) {
  if (--reference_to(block).count == 0) state().blocks.erase(block);
  return Result::success;
}

Result retain_block(BlockHandle* block, void* pointer) {
  const auto mapping = state().space.find(reinterpret_cast<Pointer>(pointer));
  require(mapping && mapping->kind == Kind::mapped);
  *block = mapping->handle;
  ++state().blocks.try_emplace(*block, BlockReference{mapping->block, 0}).first->second.count;
  return Result::success;
}

Result export_block(void* descriptor, BlockHandle block, int type, std::uint64_t flags) {
  const Block& exported = *reference_to(block).block;
  require(flags == 0 && type == by_descriptor && exported.header().handle_types == type);
  const int copy = fcntl(exported.descriptor(), F_DUPFD_CLOEXEC, 0);
  require(copy >= 0, Result::operating_system);
  *static_cast<int*>(descriptor) = copy;
  return Result::success;
}

// The argument is the descriptor itself, not its address, and stays the caller's to close.
Result import_block(BlockHandle* block, void* descriptor, int type) {
  const auto number = reinterpret_cast<std::uintptr_t>(descriptor);
  require(type == by_descriptor && number <= INT32_MAX);
  const int copy = fcntl(static_cast<int>(number), F_DUPFD_CLOEXEC, 0);
  require(copy >= 0, Result::operating_system);
  auto imported = std::make_shared<Block>(copy);
  require(ordinal_of(imported->header().device) >= 0, Result::invalid_device);
  imported->id = ++state().last_buffer_id;
  *block = add_reference(std::move(imported));
  return Result::success;
}

Result reserve(Pointer* pointer, std::size_t size, std::size_t alignment, Pointer hint,
               std::uint64_t flags) {
  require(flags == 0 && size != 0 && size % granule == 0 && hint % 4096 == 0);
  require(alignment == 0 || std::has_single_bit(alignment));
  *pointer = state().space.take(size, std::max(alignment, granule));
  state().space.reservations[*pointer] = size;
  return Result::success;
}

Result unreserve(Pointer pointer, std::size_t size) {
  AddressSpace& space = state().space;
  require(size != 0 && space.reservation_of(pointer) == std::pair(pointer, size));
  require(!space.overlaps(pointer, size));
  space.reservations.erase(pointer);
  space.give_back(pointer);
  return Result::success;
}

Result map(Pointer pointer, std::size_t size, std::size_t offset, BlockHandle block,
           std::uint64_t flags) {
  AddressSpace& space = state().space;
  const std::shared_ptr<Block>& physical = reference_to(block).block;
  const auto [start, reserved] = space.reservation_of(pointer);
  require(flags == 0 && pointer % granule == 0 && size % granule == 0);
  require(reserved != 0 && size <= start + reserved - pointer && !space.overlaps(pointer, size));
  // The header allows a shorter mapping, which is not relied on here.
  require(offset == 0 && size == physical->header().size, Result::not_supported);
  space.add(
      {.kind = Kind::mapped, .start = pointer, .size = size, .block = physical, .handle = block});
  return Result::success;
}

Result unmap(Pointer pointer, std::size_t size) {
  for (const auto& mapping : whole_mappings(pointer, size)) state().space.remove(*mapping);
  return Result::success;
}

Result set_access(Pointer pointer, std::size_t size, const AccessRight* rights, std::size_t count) {
  require(count != 0);
  for (const auto& mapping : whole_mappings(pointer, size)) {
    for (const AccessRight& right : std::span(rights, count)) {
      require(right.location.type == on_device);
      require(right.flags == 0 || right.flags == may_read || right.flags == may_read_and_write);
      const int device = device_of(right.location.id);
      require(reaches(device, mapping->block->header().device), Result::invalid_device);
      mapping->rights.at(device) = right.flags;
    }
  }
  return Result::success;
}

}  // namespace polyrail::test::cuda::model
