// The part of the CUDA driver API that the model has and the tests call, declared without the
// toolkit. Where there is one, conformance.cpp holds all of this to cuda.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace polyrail::test::cuda {

// clang-format off
#define CUDA_ERRORS(X)                                     \
  X(invalid_value, INVALID_VALUE, 1)                       \
  X(out_of_memory, OUT_OF_MEMORY, 2)                       \
  X(not_initialized, NOT_INITIALIZED, 3)                   \
  X(deinitialized, DEINITIALIZED, 4)                       \
  X(no_device, NO_DEVICE, 100)                             \
  X(invalid_device, INVALID_DEVICE, 101)                   \
  X(invalid_context, INVALID_CONTEXT, 201)                 \
  X(already_mapped, ALREADY_MAPPED, 208)                   \
  X(peer_access_unsupported, PEER_ACCESS_UNSUPPORTED, 217) \
  X(operating_system, OPERATING_SYSTEM, 304)               \
  X(invalid_handle, INVALID_HANDLE, 400)                   \
  X(not_found, NOT_FOUND, 500)                             \
  X(not_ready, NOT_READY, 600)                             \
  X(illegal_address, ILLEGAL_ADDRESS, 700)                 \
  X(context_is_destroyed, CONTEXT_IS_DESTROYED, 709)       \
  X(not_supported, NOT_SUPPORTED, 801)                     \
  X(capture_unsupported, STREAM_CAPTURE_UNSUPPORTED, 900)  \
  X(capture_invalidated, STREAM_CAPTURE_INVALIDATED, 901)  \
  X(capture_implicit, STREAM_CAPTURE_IMPLICIT, 906)        \
  X(captured_event, CAPTURED_EVENT, 907)                   \
  X(unknown, UNKNOWN, 999)

#define CUDA_POINTER_ATTRIBUTES(X)                  \
  X(context, CONTEXT, 1)                            \
  X(memory_type, MEMORY_TYPE, 2)                    \
  X(device_pointer, DEVICE_POINTER, 3)              \
  X(host_pointer, HOST_POINTER, 4)                  \
  X(sync_memops, SYNC_MEMOPS, 6)                    \
  X(buffer_id, BUFFER_ID, 7)                        \
  X(is_managed, IS_MANAGED, 8)                      \
  X(device_ordinal, DEVICE_ORDINAL, 9)              \
  X(legacy_ipc, IS_LEGACY_CUDA_IPC_CAPABLE, 10)     \
  X(range_start, RANGE_START_ADDR, 11)              \
  X(range_size, RANGE_SIZE, 12)                     \
  X(mapped, MAPPED, 13)                             \
  X(handle_types, ALLOWED_HANDLE_TYPES, 14)         \
  X(pool, MEMPOOL_HANDLE, 17)                       \
  X(mapping_size, MAPPING_SIZE, 18)                 \
  X(mapping_base, MAPPING_BASE_ADDR, 19)            \
  X(block_id, MEMORY_BLOCK_ID, 20)
// clang-format on

#define CUDA_ENUMERATOR(name, theirs, value) name = (value),
enum class Result : int { success = 0, CUDA_ERRORS(CUDA_ENUMERATOR) };
enum class PointerAttribute : int { CUDA_POINTER_ATTRIBUTES(CUDA_ENUMERATOR) };
#undef CUDA_ENUMERATOR

using Pointer = std::uint64_t;
enum class ContextHandle : std::uintptr_t {};
enum class StreamHandle : std::uintptr_t { null = 0, legacy = 1, per_thread = 2 };
enum class EventHandle : std::uintptr_t {};
enum class ModuleHandle : std::uintptr_t {};
enum class FunctionHandle : std::uintptr_t {};
enum class GraphHandle : std::uintptr_t {};
enum class CaptureStatus : int { none, active, invalidated };
enum class BlockHandle : std::uint64_t {};  // of physical memory
using HostFunction = void (*)(void*);
using IpcHandle = std::array<char, 64>;

inline constexpr unsigned host_memory = 1;
inline constexpr unsigned device_memory = 2;
inline constexpr int unified_memory = 4;
inline constexpr int in_stream_order = 1;
inline constexpr unsigned non_blocking = 1;
inline constexpr unsigned disable_timing = 2;
inline constexpr unsigned interprocess = 4;
inline constexpr unsigned lazy_peer_access = 1;
inline constexpr unsigned attach_global = 1;
inline constexpr unsigned context_sync_memops = 0x80;
inline constexpr int capture_global = 0;
inline constexpr int capture_relaxed = 2;
inline constexpr int by_descriptor = 1;
inline constexpr int as_dmabuf = 1;
inline constexpr int pinned_allocation = 1;
inline constexpr int on_device = 1;
inline constexpr int may_read = 1;
inline constexpr int may_read_and_write = 3;

struct Location {
  int type = on_device;
  int id = 0;
};

struct BlockProperties {
  int type = pinned_allocation;
  int handle_types = 0;
  Location location{};
  void* windows_only = nullptr;
  std::array<unsigned char, 8> flags{};
};

struct RowCopy {
  struct Side {
    std::size_t x, y;
    int memory_type;
    void* host;
    Pointer address;
    void* array;
    std::size_t pitch;
  };

  Side from, to;
  std::size_t width, height;
};

struct CopyAttributes {
  int source_order;
  Location source_hint, target_hint;
  unsigned flags;
};

struct AccessRight {
  Location location{};
  int flags = 0;
};

}  // namespace polyrail::test::cuda
