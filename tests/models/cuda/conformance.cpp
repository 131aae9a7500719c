// Holds abi.h and functions.h to the toolkit's cuda.h. It has only to compile.
#if __has_include(<cuda.h>)
#include <cuda.h>
#endif

#if defined(CUDA_VERSION) && CUDA_VERSION >= 13000

#include <type_traits>

#include "models/cuda/functions.h"

// From CUDA 13 on, the header declares only later versions of it. The driver keeps this one.
extern "C" CUresult cuCtxCreate_v2(CUcontext*, unsigned, CUdevice);  // NOLINT(*-naming)

namespace polyrail::test::cuda {
namespace {

// Whether the two are passed alike, and point to things of one size.
// NOLINTBEGIN(bugprone-sizeof-expression): handles are pointers
template <typename Ours, typename Theirs>
constexpr bool alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using OurTarget = std::remove_pointer_t<Ours>;
    using TheirTarget = std::remove_pointer_t<Theirs>;
    if constexpr (std::is_object_v<OurTarget> && std::is_object_v<TheirTarget>) {
      return sizeof(OurTarget) == sizeof(TheirTarget);
    }
    return std::is_object_v<OurTarget> == std::is_object_v<TheirTarget>;
  }
  return sizeof(Ours) == sizeof(Theirs) && std::is_class_v<Ours> == std::is_class_v<Theirs>;
}
// NOLINTEND(bugprone-sizeof-expression)

template <typename... Ours, typename... Theirs>
constexpr bool same_call(Result (*)(Ours...), CUresult (*)(Theirs...)) {
  return (alike<Ours, Theirs>() && ...);
}

#define STRING(symbol) #symbol
#define EXPANDED(symbol) STRING(symbol)
// The header renames a function whose symbol has a version, so ours must come through unchanged.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define CHECK_FUNCTION(symbol, name, parameters, arguments)   \
  static_assert(sizeof(#symbol) == sizeof(EXPANDED(symbol))); \
  static_assert(same_call(static_cast<Result(*) parameters>(nullptr), decltype(&symbol){}));
#define CHECK_ERROR(name, theirs, value) static_assert(CUDA_ERROR_##theirs == value);
#define CHECK_POINTER(name, theirs, value) static_assert(CU_POINTER_ATTRIBUTE_##theirs == value);
// NOLINTEND(bugprone-macro-parentheses)
CUDA_FUNCTIONS(CHECK_FUNCTION)
CUDA_ERRORS(CHECK_ERROR)
CUDA_POINTER_ATTRIBUTES(CHECK_POINTER)

static_assert(host_memory == CU_MEMORYTYPE_HOST && device_memory == CU_MEMORYTYPE_DEVICE);
static_assert(unified_memory == CU_MEMORYTYPE_UNIFIED);
static_assert(in_stream_order == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM);
static_assert(non_blocking == CU_STREAM_NON_BLOCKING);
static_assert(disable_timing == CU_EVENT_DISABLE_TIMING && interprocess == CU_EVENT_INTERPROCESS);
static_assert(lazy_peer_access == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
static_assert(attach_global == CU_MEM_ATTACH_GLOBAL);
static_assert(context_sync_memops == CU_CTX_SYNC_MEMOPS);
static_assert(capture_global == CU_STREAM_CAPTURE_MODE_GLOBAL);
static_assert(capture_relaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(static_cast<int>(CaptureStatus::active) == CU_STREAM_CAPTURE_STATUS_ACTIVE);
static_assert(by_descriptor == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
static_assert(as_dmabuf == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
static_assert(pinned_allocation == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(on_device == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(may_read == CU_MEM_ACCESS_FLAGS_PROT_READ);
static_assert(may_read_and_write == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
static_assert(offsetof(BlockProperties, handle_types) ==
              offsetof(CUmemAllocationProp, requestedHandleTypes));
static_assert(offsetof(BlockProperties, location) == offsetof(CUmemAllocationProp, location));
static_assert(offsetof(Location, id) == offsetof(CUmemLocation, id));
static_assert(offsetof(AccessRight, flags) == offsetof(CUmemAccessDesc, flags));

}  // namespace
}  // namespace polyrail::test::cuda
#endif
