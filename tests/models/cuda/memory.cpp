// Allocations on the device and on the host, and what the driver says of a pointer.
#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "models/cuda/device.h"
#include "models/cuda/state.h"

namespace polyrail::test::cuda::model {
namespace {

// All that the driver promises.
constexpr std::size_t allocation_alignment = 256;
constexpr int no_ordinal = -2;

Pointer add_on_device(Kind kind, std::size_t size, int device, Context* context) {
  require(size != 0);
  auto block = make_block(size, device);
  const Pointer start = state().space.take(size, allocation_alignment);
  state().space.add(
      {.kind = kind, .start = start, .size = size, .context = context, .block = std::move(block)});
  return start;
}

// From the heap, where the address sanitizer watches its ends and its life.
Mapping& add_on_heap(Kind kind, std::size_t size) {
  Context& context = current();
  void* start = nullptr;
  require(size != 0);
  // Managed memory migrates by the page, so it shares none.
  const std::size_t room = kind == Kind::managed ? (size + 4095) / 4096 * 4096 : size;
  require(posix_memalign(&start, 4096, room) == 0, Result::out_of_memory);
  return state().space.add(
      {.kind = kind, .start = reinterpret_cast<Pointer>(start), .size = size, .context = &context});
}

template <typename Value>
void store(void* to, Value value) {
  std::memcpy(to, &value, sizeof value);
}

// The header says "a boolean" and no more. So this needs room for an int, and sets only one byte.
void store_boolean(void* to, bool value) {
  auto* const bytes = static_cast<volatile unsigned char*>(to);
  for (std::size_t i = 1; i < sizeof(int); ++i) bytes[i] = bytes[i];
  bytes[0] = value ? 1 : 0;
}

int ordinal_of(const Mapping& mapping) {
  const int own = mapping.block ? model::ordinal_of(mapping.block->header().device) : -1;
  return own < 0 && mapping.context != nullptr ? model::ordinal_of(mapping.context->device) : own;
}

// `known` is null for a pointer that is not the driver's, whose attributes are all null.
void describe(void* to, PointerAttribute which, Pointer pointer, const Mapping* known) {
  const Mapping nothing{.kind = Kind::pinned};
  const Mapping& it = known != nullptr ? *known : nothing;
  auto range = state().space.reservation_of(pointer);
  if (range.second == 0) range = {it.start, it.size};
  using enum PointerAttribute;
  switch (which) {
    case context:
      return store(to, it.context != nullptr ? it.context->handle : ContextHandle{});
    case memory_type:
      return store(to, known == nullptr ? 0 : it.on_host() ? host_memory : device_memory);
    case device_pointer:
      return store(to, known != nullptr ? pointer : 0);
    case host_pointer:
      return store(to, known != nullptr && !it.block ? pointer : 0);
    case sync_memops:
      return store_boolean(to, it.sync_memops);
    case buffer_id:
      return store(to, it.buffer_id);
    case is_managed:
      return store_boolean(to, it.kind == Kind::managed);
    case device_ordinal:
      return store(to, known != nullptr ? ordinal_of(it) : no_ordinal);
    case legacy_ipc:
      return store_boolean(to, it.kind == Kind::plain);
    case range_start:
      return store(to, range.first);
    case range_size:
      return store(to, range.second);
    case mapped:
      return store_boolean(to, known != nullptr);
    case handle_types:
      return store<std::uint64_t>(to, it.block ? it.block->header().handle_types : 0);
    case pool:
      return store<std::uintptr_t>(to, it.kind == Kind::pooled ? 1 : 0);
    case mapping_size:
      return store(to, it.size);
    case mapping_base:
      return store(to, it.start);
    case block_id:
      return store(to, it.block ? it.block->id : it.buffer_id);
  }
  throw Refusal{Result::invalid_value};
}

}  // namespace

Result allocate(Pointer* pointer, std::size_t size) {
  Context& context = current();
  *pointer = add_on_device(Kind::plain, size, context.device, &context);
  return Result::success;
}

Result allocate_managed(Pointer* pointer, std::size_t size, unsigned flags) {
  require(flags == attach_global);
  *pointer = add_on_heap(Kind::managed, size).start;
  return Result::success;
}

Result allocate_pooled(Pointer* pointer, std::size_t size, StreamHandle stream) {
  *pointer = add_on_device(Kind::pooled, size, stream_of(stream)->context->device, nullptr);
  return Result::success;
}

// It waits for the allocation's own context, as the driver does, but not for a pool's.
Result deallocate(Pointer pointer) {
  if (pointer == 0) return Result::success;
  const auto mapping = state().space.find(pointer);
  require(mapping && mapping->start == pointer);
  require(mapping->kind == Kind::plain || mapping->kind == Kind::pooled ||
          mapping->kind == Kind::managed);
  current();
  if (mapping->context != nullptr) drain(*mapping->context);
  require(mapping->alive);
  state().space.remove(*mapping);
  return Result::success;
}

Result allocate_host(void** pointer, std::size_t size, unsigned flags) {
  require(flags < 8);
  const std::size_t limit = state().pinned_limit;
  require(size <= limit && bytes_pinned() <= limit - size, Result::out_of_memory);
  *pointer = reinterpret_cast<void*>(add_on_heap(Kind::pinned, size).start);
  return Result::success;
}

Result deallocate_host(void* pointer) {
  const Context& context = current();
  const auto mapping = state().space.find(reinterpret_cast<Pointer>(pointer));
  require(mapping && mapping->kind == Kind::pinned && mapping->bytes_at(mapping->start) == pointer);
  state().space.remove(*mapping);
  drain(context);  // afterwards, as in close_ipc_handle()
  return Result::success;
}

// Of virtual memory, it gives the one mapping and not the reservation.
Result address_range(Pointer* base, std::size_t* size, Pointer pointer) {
  current();
  const auto mapping = state().space.find(pointer);
  require(mapping != nullptr, Result::not_found);
  if (base != nullptr) *base = mapping->start;
  if (size != nullptr) *size = mapping->size;
  return Result::success;
}

Result pointer_attribute(void* value, PointerAttribute which, Pointer pointer) {
  const auto mapping = state().space.find(pointer);
  require(mapping != nullptr);
  if (which == PointerAttribute::device_pointer) current();
  if (which == PointerAttribute::host_pointer) require(!mapping->block);
  describe(value, which, pointer, mapping.get());
  return Result::success;
}

Result set_pointer_attribute(const void* value, PointerAttribute which, Pointer pointer) {
  current();
  const auto mapping = state().space.find(pointer);
  require(mapping && which == PointerAttribute::sync_memops);
  require(mapping->kind != Kind::mapped, Result::not_supported);
  mapping->sync_memops = *static_cast<const unsigned*>(value) != 0;
  if (!mapping->is_synchronous()) return Result::success;
  for (const auto& memop : std::exchange(mapping->memops, {})) {
    if (const auto work = memop.lock()) wait_for(work);
  }
  return Result::success;
}

Result pointer_attributes(unsigned count, PointerAttribute* which, void** values, Pointer pointer) {
  require(count != 0);
  const auto mapping = state().space.find(pointer);
  for (unsigned i = 0; i < count; ++i) {
    // The header does not list the later ones for this call.
    require(which[i] <= PointerAttribute::pool);
    describe(values[i], which[i], pointer, mapping.get());
  }
  return Result::success;
}

}  // namespace polyrail::test::cuda::model
