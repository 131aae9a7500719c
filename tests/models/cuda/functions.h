// The driver's functions, as X(symbol, our name, (parameters), (arguments)). This one list makes
// the model's exports, the tests' table of pointers, and the check against cuda.h.
#pragma once

#include "models/cuda/abi.h"

// clang-format off
#define CUDA_FUNCTIONS(X) \
  X(cuInit, init, (unsigned flags), (flags)) \
  X(cuGetErrorName, error_name, (Result result, const char** name), (result, name)) \
  X(cuDeviceGetCount, device_count, (int* count), (count)) \
  X(cuDeviceGet, device_get, (int* device, int ordinal), (device, ordinal)) \
  X(cuDeviceGetName, device_name, (char* name, int room, int device), (name, room, device)) \
  X(cuDevicePrimaryCtxRetain, retain_primary, \
    (ContextHandle* context, int device), (context, device)) \
  X(cuDevicePrimaryCtxRelease_v2, release_primary, (int device), (device)) \
  X(cuCtxCreate_v2, create_context, \
    (ContextHandle* context, unsigned flags, int device), (context, flags, device)) \
  X(cuCtxDestroy_v2, destroy_context, (ContextHandle context), (context)) \
  X(cuCtxPushCurrent_v2, push_context, (ContextHandle context), (context)) \
  X(cuCtxPopCurrent_v2, pop_context, (ContextHandle* context), (context)) \
  X(cuCtxSetCurrent, set_context, (ContextHandle context), (context)) \
  X(cuCtxGetCurrent, get_context, (ContextHandle* context), (context)) \
  X(cuCtxGetFlags, context_flags, (unsigned* flags), (flags)) \
  X(cuCtxSetFlags, set_context_flags, (unsigned flags), (flags)) \
  X(cuCtxSynchronize, synchronize_context, (), ()) \
  X(cuMemAlloc_v2, allocate, (Pointer* pointer, std::size_t size), (pointer, size)) \
  X(cuMemAllocManaged, allocate_managed, \
    (Pointer* pointer, std::size_t size, unsigned flags), (pointer, size, flags)) \
  X(cuMemAllocAsync, allocate_pooled, \
    (Pointer* pointer, std::size_t size, StreamHandle stream), (pointer, size, stream)) \
  X(cuMemFree_v2, deallocate, (Pointer pointer), (pointer)) \
  X(cuMemHostAlloc, allocate_host, \
    (void** pointer, std::size_t size, unsigned flags), (pointer, size, flags)) \
  X(cuMemFreeHost, deallocate_host, (void* pointer), (pointer)) \
  X(cuMemGetAddressRange_v2, address_range, \
    (Pointer* base, std::size_t* size, Pointer pointer), (base, size, pointer)) \
  X(cuPointerGetAttribute, pointer_attribute, \
    (void* value, PointerAttribute which, Pointer pointer), (value, which, pointer)) \
  X(cuPointerGetAttributes, pointer_attributes, \
    (unsigned count, PointerAttribute* which, void** values, Pointer pointer), (count, which, \
     values, pointer)) \
  X(cuPointerSetAttribute, set_pointer_attribute, \
    (const void* value, PointerAttribute which, Pointer pointer), (value, which, pointer)) \
  X(cuIpcGetMemHandle, get_ipc_handle, (IpcHandle* handle, Pointer pointer), (handle, pointer)) \
  X(cuIpcOpenMemHandle_v2, open_ipc_handle, \
    (Pointer* pointer, IpcHandle handle, unsigned flags), (pointer, handle, flags)) \
  X(cuIpcCloseMemHandle, close_ipc_handle, (Pointer pointer), (pointer)) \
  X(cuMemGetAllocationGranularity, granularity, \
    (std::size_t* size, const BlockProperties* properties, int option), (size, properties, \
     option)) \
  X(cuMemCreate, create_block, \
    (BlockHandle* block, std::size_t size, const BlockProperties* properties, \
     std::uint64_t flags), (block, size, properties, flags)) \
  X(cuMemRelease, release_block, (BlockHandle block), (block)) \
  X(cuMemRetainAllocationHandle, retain_block, \
    (BlockHandle* block, void* pointer), (block, pointer)) \
  X(cuMemExportToShareableHandle, export_block, \
    (void* descriptor, BlockHandle block, int type, std::uint64_t flags), (descriptor, block, \
     type, flags)) \
  X(cuMemImportFromShareableHandle, import_block, \
    (BlockHandle* block, void* descriptor, int type), (block, descriptor, type)) \
  X(cuMemGetHandleForAddressRange, export_range, \
    (void* descriptor, Pointer pointer, std::size_t size, int type, std::uint64_t flags), \
    (descriptor, pointer, size, type, flags)) \
  X(cuMemAddressReserve, reserve, \
    (Pointer* pointer, std::size_t size, std::size_t alignment, Pointer hint, \
     std::uint64_t flags), (pointer, size, alignment, hint, flags)) \
  X(cuMemAddressFree, unreserve, (Pointer pointer, std::size_t size), (pointer, size)) \
  X(cuMemMap, map, \
    (Pointer pointer, std::size_t size, std::size_t offset, BlockHandle block, \
     std::uint64_t flags), (pointer, size, offset, block, flags)) \
  X(cuMemUnmap, unmap, (Pointer pointer, std::size_t size), (pointer, size)) \
  X(cuMemSetAccess, set_access, \
    (Pointer pointer, std::size_t size, const AccessRight* rights, std::size_t count), (pointer, \
     size, rights, count)) \
  X(cuStreamCreate, create_stream, (StreamHandle* stream, unsigned flags), (stream, flags)) \
  X(cuStreamCreateWithPriority, create_ranked_stream, \
    (StreamHandle* stream, unsigned flags, int priority), (stream, flags, priority)) \
  X(cuThreadExchangeStreamCaptureMode, exchange_capture_mode, (int* mode), (mode)) \
  X(cuStreamBeginCapture_v2, begin_capture, (StreamHandle stream, int mode), (stream, mode)) \
  X(cuStreamEndCapture, end_capture, (StreamHandle stream, GraphHandle* graph), (stream, graph)) \
  X(cuStreamIsCapturing, capture_status, \
    (StreamHandle stream, CaptureStatus* status), (stream, status)) \
  X(cuStreamDestroy_v2, destroy_stream, (StreamHandle stream), (stream)) \
  X(cuStreamGetCtx, stream_context, \
    (StreamHandle stream, ContextHandle* context), (stream, context)) \
  X(cuStreamGetFlags, stream_flags, (StreamHandle stream, unsigned* flags), (stream, flags)) \
  X(cuStreamQuery, query_stream, (StreamHandle stream), (stream)) \
  X(cuStreamSynchronize, synchronize_stream, (StreamHandle stream), (stream)) \
  X(cuStreamWaitEvent, wait_for_event, \
    (StreamHandle stream, EventHandle event, unsigned flags), (stream, event, flags)) \
  X(cuLaunchHostFunc, launch_on_host, \
    (StreamHandle stream, HostFunction function, void* data), (stream, function, data)) \
  X(cuEventCreate, create_event, (EventHandle* event, unsigned flags), (event, flags)) \
  X(cuEventDestroy_v2, destroy_event, (EventHandle event), (event)) \
  X(cuEventRecord, record_event, (EventHandle event, StreamHandle stream), (event, stream)) \
  X(cuEventQuery, query_event, (EventHandle event), (event)) \
  X(cuEventSynchronize, synchronize_event, (EventHandle event), (event)) \
  X(cuMemcpy, copy, (Pointer to, Pointer from, std::size_t size), (to, from, size)) \
  X(cuMemcpyAsync, copy_async, \
    (Pointer to, Pointer from, std::size_t size, StreamHandle stream), (to, from, size, stream)) \
  X(cuMemcpy2DAsync_v2, copy_rows, (const RowCopy* rows, StreamHandle stream), (rows, stream)) \
  X(cuMemcpyBatchAsync_v2, copy_batch, \
    (Pointer* to, Pointer* from, std::size_t* sizes, std::size_t count, \
     CopyAttributes* attributes, std::size_t* firsts, std::size_t kinds, StreamHandle stream), \
    (to, from, sizes, count, attributes, firsts, kinds, stream)) \
  X(cuMemcpyPeerAsync, copy_peer_async, \
    (Pointer to, ContextHandle its, Pointer from, ContextHandle whose, std::size_t size, \
     StreamHandle stream), (to, its, from, whose, size, stream)) \
  X(cuMemsetD8_v2, set_bytes, \
    (Pointer to, unsigned char value, std::size_t size), (to, value, size)) \
  X(cuModuleLoadData, load_module, (ModuleHandle* module, const void* image), (module, image)) \
  X(cuModuleUnload, unload_module, (ModuleHandle module), (module)) \
  X(cuModuleGetFunction, find_function, \
    (FunctionHandle* function, ModuleHandle module, const char* name), (function, module, name)) \
  X(cuLaunchKernel, launch, \
    (FunctionHandle function, unsigned grid_x, unsigned grid_y, unsigned grid_z, \
     unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, \
     StreamHandle stream, void** parameters, void** extra), (function, grid_x, grid_y, grid_z, \
     block_x, block_y, block_z, shared_bytes, stream, parameters, extra))
// clang-format on

namespace polyrail::test::cuda {

#define CUDA_SYMBOL(symbol, name, parameters, arguments) #symbol,
inline constexpr std::array symbols{CUDA_FUNCTIONS(CUDA_SYMBOL)};
#undef CUDA_SYMBOL

}  // namespace polyrail::test::cuda
