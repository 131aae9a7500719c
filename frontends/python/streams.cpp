#include "streams.h"

#include <dlfcn.h>

#include <bit>
#include <memory>
#include <string>

#include "cuda/abi.h"

namespace polyrail::python {
namespace {

class CudaDriver {
 public:
  // Gives the CUresult, of which 0 is success.
  template <typename... Arguments>
  int attempt(const char* name, Arguments... arguments) const noexcept {
    constexpr int not_found = 500;
    void* const function = library_ ? dlsym(library_.get(), name) : nullptr;
    return function != nullptr ? std::bit_cast<int (*)(Arguments...)>(function)(arguments...)
                               : not_found;
  }

 private:
  struct Unload {
    void operator()(void* library) const noexcept { dlclose(library); }
  };
  std::unique_ptr<void, Unload> library_{dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)};
};

using cuda::abi::result::capture_implicit;

// A default stream is that of the current context.
int finish_in_context(const CudaDriver& driver, void* context, CudaStream stream) noexcept {
  if (const int result = driver.attempt("cuCtxPushCurrent_v2", context); result != 0) return result;
  auto* const handle = std::bit_cast<void*>(stream.handle());
  int capturing = 0;
  int result = driver.attempt("cuStreamIsCapturing", handle, &capturing);
  if (result == 0) {
    result = capturing != 0 ? capture_implicit : driver.attempt("cuStreamSynchronize", handle);
  }
  driver.attempt("cuCtxPopCurrent_v2", &context);
  return result;
}

}  // namespace

// Waiting would invalidate a graph that this stream is capturing, or, unless our thread's mode is
// relaxed, that any other is.
void finish_stream(int gpu, CudaStream stream) {
  const CudaDriver driver;
  int device = 0;
  void* context = nullptr;
  int mode = cuda::abi::relaxed_capture;
  const int relaxing = driver.attempt("cuThreadExchangeStreamCaptureMode", &mode);
  int result = relaxing != 0 ? relaxing : driver.attempt("cuDeviceGet", &device, gpu);
  if (result == 0) result = driver.attempt("cuDevicePrimaryCtxRetain", &context, device);
  if (result == 0) {
    result = finish_in_context(driver, context, stream);
    driver.attempt("cuDevicePrimaryCtxRelease_v2", device);
  }
  if (relaxing == 0) driver.attempt("cuThreadExchangeStreamCaptureMode", &mode);
  if (result == 0) return;
  if (result == capture_implicit) {
    throw Error(Status::stream_capturing, "the tensor's stream is capturing a graph");
  }
  throw Error(Status::device_error, "cannot wait for the tensor's stream on GPU " +
                                        std::to_string(gpu) + ": CUDA error " +
                                        std::to_string(result));
}

}  // namespace polyrail::python
