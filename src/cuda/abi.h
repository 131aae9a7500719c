// The little of the CUDA driver's interface that we use, so that building needs no toolkit.
// tests/unit/cuda_abi_test.cpp holds it to cuda.h, where that is installed.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "wire/gpu.h"

namespace polyrail::cuda::abi {

using Result = int;
using Pointer = std::uint64_t;
using Physical = std::uint64_t;  // a VMM allocation
using Context = struct OpaqueContext*;
using Stream = struct OpaqueStream*;
using Event = struct OpaqueEvent*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;

struct IpcHandle {
  wire::GpuHandle bytes;
};

struct AccessGrant {
  int location_type = 0;
  int device = 0;
  int rights = 0;
};

struct RowCopy {
  struct Side {
    std::size_t x = 0;
    std::size_t y = 0;
    int memory_type = 4;  // unified: the driver tells by the address
    void* host = nullptr;
    Pointer address = 0;
    void* array = nullptr;
    std::size_t pitch = 0;
  };

  Side from;
  Side to;
  std::size_t width = 0;
  std::size_t height = 0;
};

struct CopyAttributes {
  int source_order = 1;  // that of the stream
  std::array<int, 4> location_hints{};
  unsigned flags = 0;
};

namespace result {
inline constexpr Result success = 0;
inline constexpr Result invalid_value = 1;
inline constexpr Result out_of_memory = 2;
inline constexpr Result not_initialized = 3;
inline constexpr Result deinitialized = 4;
inline constexpr Result stub_library = 34;
inline constexpr Result no_device = 100;
inline constexpr Result invalid_context = 201;
inline constexpr Result already_mapped = 208;
inline constexpr Result not_found = 500;
inline constexpr Result not_ready = 600;
inline constexpr Result capture_unsupported = 900;
inline constexpr Result capture_implicit = 906;
}  // namespace result

enum class Attribute : int {
  context = 1,
  memory_type = 2,
  synchronous = 6,
  buffer_id = 7,
  is_managed = 8,
  device_ordinal = 9,
  has_legacy_handle = 10,
  range_start = 11,
  range_size = 12,
  handle_types = 14,
  pool = 17,
  block_id = 20,
};

inline constexpr unsigned device_memory = 2;
inline constexpr unsigned non_blocking_stream = 0x1;
inline constexpr unsigned untimed_event = 0x2;
inline constexpr unsigned portable_and_mapped = 0x1 | 0x2;
inline constexpr unsigned lazy_peer_access = 0x1;
inline constexpr int posix_descriptor = 0x1;
inline constexpr int dmabuf_descriptor = 0x1;
inline constexpr int device_location = 0x1;
inline constexpr int read_and_write = 0x3;
inline constexpr int relaxed_capture = 2;
inline constexpr unsigned synchronous_context = 0x80;
inline constexpr std::uint64_t legacy_stream = 0x1;
inline constexpr std::uint64_t per_thread_stream = 0x2;

// CALL(our name, the driver's symbol, its parameters). Each returns a Result.
#define POLYRAIL_CUDA_CALLS(CALL)                                                          \
  CALL(error_name, cuGetErrorName, Result, const char**)                                   \
  CALL(attributes, cuPointerGetAttributes, unsigned, Attribute*, void**, Pointer)          \
  CALL(attribute, cuPointerGetAttribute, void*, Attribute, Pointer)                        \
  CALL(set_attribute, cuPointerSetAttribute, const void*, Attribute, Pointer)              \
  CALL(address_range, cuMemGetAddressRange_v2, Pointer*, std::size_t*, Pointer)            \
  CALL(get_device, cuDeviceGet, int*, int)                                                 \
  CALL(retain_context, cuDevicePrimaryCtxRetain, Context*, int)                            \
  CALL(release_context, cuDevicePrimaryCtxRelease_v2, int)                                 \
  CALL(push_context, cuCtxPushCurrent_v2, Context)                                         \
  CALL(pop_context, cuCtxPopCurrent_v2, Context*)                                          \
  CALL(context_flags, cuCtxGetFlags, unsigned*)                                            \
  CALL(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, int*)                     \
  CALL(capture_status, cuStreamIsCapturing, Stream, int*)                                  \
  CALL(create_stream, cuStreamCreateWithPriority, Stream*, unsigned, int)                  \
  CALL(destroy_stream, cuStreamDestroy_v2, Stream)                                         \
  CALL(stream_flags, cuStreamGetFlags, Stream, unsigned*)                                  \
  CALL(query_stream, cuStreamQuery, Stream)                                                \
  CALL(drain_stream, cuStreamSynchronize, Stream)                                          \
  CALL(stream_context, cuStreamGetCtx, Stream, Context*)                                   \
  CALL(create_event, cuEventCreate, Event*, unsigned)                                      \
  CALL(record_event, cuEventRecord, Event, Stream)                                         \
  CALL(query_event, cuEventQuery, Event)                                                   \
  CALL(await_event, cuEventSynchronize, Event)                                             \
  CALL(destroy_event, cuEventDestroy_v2, Event)                                            \
  CALL(copy, cuMemcpyAsync, Pointer, Pointer, std::size_t, Stream)                         \
  CALL(copy_rows, cuMemcpy2DAsync_v2, const RowCopy*, Stream)                              \
  CALL(allocate_pinned, cuMemHostAlloc, void**, std::size_t, unsigned)                     \
  CALL(free_pinned, cuMemFreeHost, void*)                                                  \
  CALL(allocate, cuMemAlloc_v2, Pointer*, std::size_t)                                     \
  CALL(free, cuMemFree_v2, Pointer)                                                        \
  CALL(load_module, cuModuleLoadData, Module*, const void*)                                \
  CALL(find_function, cuModuleGetFunction, Function*, Module, const char*)                 \
  CALL(unload_module, cuModuleUnload, Module)                                              \
  CALL(launch, cuLaunchKernel, Function, unsigned, unsigned, unsigned, unsigned, unsigned, \
       unsigned, unsigned, Stream, void**, void**)                                         \
  CALL(get_handle, cuIpcGetMemHandle, IpcHandle*, Pointer)                                 \
  CALL(open_handle, cuIpcOpenMemHandle_v2, Pointer*, IpcHandle, unsigned)                  \
  CALL(close_handle, cuIpcCloseMemHandle, Pointer)                                         \
  CALL(retain_physical, cuMemRetainAllocationHandle, Physical*, void*)                     \
  CALL(export_physical, cuMemExportToShareableHandle, void*, Physical, int, std::uint64_t) \
  CALL(import_physical, cuMemImportFromShareableHandle, Physical*, void*, int)             \
  CALL(release_physical, cuMemRelease, Physical)                                           \
  CALL(reserve_range, cuMemAddressReserve, Pointer*, std::size_t, std::size_t, Pointer,    \
       std::uint64_t)                                                                      \
  CALL(free_range, cuMemAddressFree, Pointer, std::size_t)                                 \
  CALL(map, cuMemMap, Pointer, std::size_t, std::size_t, Physical, std::uint64_t)          \
  CALL(unmap, cuMemUnmap, Pointer, std::size_t)                                            \
  CALL(set_access, cuMemSetAccess, Pointer, std::size_t, const AccessGrant*, std::size_t)

template <typename... Parameters>
struct Call {
  const char* symbol = nullptr;
  Result (*function)(Parameters...) = nullptr;

  Result operator()(Parameters... arguments) const noexcept { return function(arguments...); }
};

struct Calls {
#define POLYRAIL_CUDA_MEMBER(name, symbol, ...) Call<__VA_ARGS__> name{#symbol};
  POLYRAIL_CUDA_CALLS(POLYRAIL_CUDA_MEMBER)
#undef POLYRAIL_CUDA_MEMBER
  // This call is null before CUDA 11.7.
  Call<void*, Pointer, std::size_t, int, std::uint64_t> export_range{
      "cuMemGetHandleForAddressRange"};
  // This call is null before CUDA 12.1.
  Call<unsigned> set_context_flags{"cuCtxSetFlags"};
  // This call is null before CUDA 13.
  Call<Pointer*, Pointer*, std::size_t*, std::size_t, CopyAttributes*, std::size_t*, std::size_t,
       Stream>
      copy_batch{"cuMemcpyBatchAsync_v2"};
};

}  // namespace polyrail::cuda::abi
