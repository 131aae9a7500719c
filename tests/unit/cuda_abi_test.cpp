// Holds our own declarations of the CUDA driver's interface to cuda.h. The build does so only where
// the toolkit is installed, and fails if they differ.
#include "cuda/abi.h"

#if defined(POLYRAIL_HAS_CUDA_H)
#include <cuda.h>

#include <string_view>
#include <type_traits>

namespace polyrail::cuda::abi {
namespace {

template <typename Type>
constexpr bool is_number = std::is_integral_v<Type> || std::is_enum_v<Type>;

template <typename Ours, typename Theirs>
constexpr bool is_opaque_pair =
    (std::is_same_v<Ours, Context> && std::is_same_v<Theirs, CUcontext>) ||
    (std::is_same_v<Ours, Stream> && std::is_same_v<Theirs, CUstream>) ||
    (std::is_same_v<Ours, Event> && std::is_same_v<Theirs, CUevent>) ||
    (std::is_same_v<Ours, Module> && std::is_same_v<Theirs, CUmodule>) ||
    (std::is_same_v<Ours, Function> && std::is_same_v<Theirs, CUfunction>) ||
    (std::is_same_v<Ours, IpcHandle> && std::is_same_v<Theirs, CUipcMemHandle>) ||
    (std::is_same_v<Ours, const RowCopy> && std::is_same_v<Theirs, const CUDA_MEMCPY2D>) ||
    (std::is_same_v<Ours, CopyAttributes> && std::is_same_v<Theirs, CUmemcpyAttributes>) ||
    (std::is_same_v<Ours, const AccessGrant> && std::is_same_v<Theirs, const CUmemAccessDesc>);

template <typename Ours, typename Theirs>
constexpr bool is_passed_alike() {
  if constexpr (std::is_same_v<Ours, Theirs> || is_opaque_pair<Ours, Theirs>) {
    return true;
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return is_passed_alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else if constexpr (is_number<Ours> && is_number<Theirs>) {
    return sizeof(Ours) == sizeof(Theirs);
  } else {
    return false;
  }
}

template <typename Ours, typename Theirs>
constexpr bool is_called_alike = false;
template <typename... Ours, typename... Theirs>
constexpr bool is_called_alike<Call<Ours...>, CUresult(Theirs...)> =
    std::conjunction_v<std::bool_constant<is_passed_alike<Ours, Theirs>()>...>;

constexpr bool is_same_text(std::string_view one, std::string_view other) { return one == other; }

// cuda.h renames a call by a macro once it has a later version.
#define POLYRAIL_TEXT(symbol) #symbol
#define POLYRAIL_CHECK(name, symbol, ...)                                  \
  static_assert(is_called_alike<decltype(Calls::name), decltype(symbol)>); \
  static_assert(is_same_text(#symbol, POLYRAIL_TEXT(symbol)));
POLYRAIL_CUDA_CALLS(POLYRAIL_CHECK)
POLYRAIL_CHECK(set_context_flags, cuCtxSetFlags, unsigned)
POLYRAIL_CHECK(copy_batch, cuMemcpyBatchAsync_v2, unsigned)

template <typename Ours, typename Theirs>
constexpr bool equal(Ours ours, Theirs theirs) {
  return static_cast<long>(ours) == static_cast<long>(theirs);
}

static_assert(sizeof(Result) == sizeof(CUresult) && sizeof(IpcHandle) == sizeof(CUipcMemHandle));
static_assert(sizeof(AccessGrant) == sizeof(CUmemAccessDesc) &&
              offsetof(AccessGrant, device) == offsetof(CUmemAccessDesc, location.id) &&
              offsetof(AccessGrant, rights) == offsetof(CUmemAccessDesc, flags));

static_assert(sizeof(RowCopy) == sizeof(CUDA_MEMCPY2D) &&
              offsetof(RowCopy, to.memory_type) == offsetof(CUDA_MEMCPY2D, dstMemoryType) &&
              offsetof(RowCopy, to.address) == offsetof(CUDA_MEMCPY2D, dstDevice) &&
              offsetof(RowCopy, to.pitch) == offsetof(CUDA_MEMCPY2D, dstPitch) &&
              offsetof(RowCopy, width) == offsetof(CUDA_MEMCPY2D, WidthInBytes) &&
              equal(RowCopy::Side{}.memory_type, CU_MEMORYTYPE_UNIFIED));
static_assert(sizeof(CopyAttributes) == sizeof(CUmemcpyAttributes) &&
              equal(CopyAttributes{}.source_order, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM));

static_assert(equal(result::success, CUDA_SUCCESS) &&
              equal(result::invalid_value, CUDA_ERROR_INVALID_VALUE) &&
              equal(result::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY) &&
              equal(result::not_initialized, CUDA_ERROR_NOT_INITIALIZED) &&
              equal(result::deinitialized, CUDA_ERROR_DEINITIALIZED) &&
              equal(result::stub_library, CUDA_ERROR_STUB_LIBRARY) &&
              equal(result::no_device, CUDA_ERROR_NO_DEVICE) &&
              equal(result::invalid_context, CUDA_ERROR_INVALID_CONTEXT) &&
              equal(result::already_mapped, CUDA_ERROR_ALREADY_MAPPED) &&
              equal(result::not_found, CUDA_ERROR_NOT_FOUND) &&
              equal(result::not_ready, CUDA_ERROR_NOT_READY) &&
              equal(result::capture_unsupported, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) &&
              equal(result::capture_implicit, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT));

static_assert(equal(Attribute::context, CU_POINTER_ATTRIBUTE_CONTEXT) &&
              equal(Attribute::memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE) &&
              equal(Attribute::synchronous, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS) &&
              equal(Attribute::buffer_id, CU_POINTER_ATTRIBUTE_BUFFER_ID) &&
              equal(Attribute::is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED) &&
              equal(Attribute::device_ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) &&
              equal(Attribute::has_legacy_handle,
                    CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE) &&
              equal(Attribute::range_start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) &&
              equal(Attribute::range_size, CU_POINTER_ATTRIBUTE_RANGE_SIZE) &&
              equal(Attribute::handle_types, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES) &&
              equal(Attribute::pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) &&
              equal(Attribute::block_id, CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID));

static_assert(equal(device_memory, CU_MEMORYTYPE_DEVICE) &&
              equal(non_blocking_stream, CU_STREAM_NON_BLOCKING) &&
              equal(untimed_event, CU_EVENT_DISABLE_TIMING) &&
              equal(portable_and_mapped, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP) &&
              equal(lazy_peer_access, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) &&
              equal(posix_descriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) &&
              equal(device_location, CU_MEM_LOCATION_TYPE_DEVICE) &&
              equal(read_and_write, CU_MEM_ACCESS_FLAGS_PROT_READWRITE) &&
              equal(synchronous_context, CU_CTX_SYNC_MEMOPS) &&
              equal(relaxed_capture, CU_STREAM_CAPTURE_MODE_RELAXED));

}  // namespace
}  // namespace polyrail::cuda::abi
#endif
