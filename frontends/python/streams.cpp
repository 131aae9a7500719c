#include "streams.h"

#include <dlfcn.h>

#include <bit>
#include <memory>
#include <string>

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

// A default stream is that of the current context.
int finish_in_context(const CudaDriver& driver, void* context, CudaStream stream) noexcept {
  if (const int result = driver.attempt("cuCtxPushCurrent_v2", context); result != 0) return result;
  const int result = driver.attempt("cuStreamSynchronize", std::bit_cast<void*>(stream.handle()));
  driver.attempt("cuCtxPopCurrent_v2", &context);
  return result;
}

}  // namespace

void finish_stream(int gpu, CudaStream stream) {
  const CudaDriver driver;
  int device = 0;
  void* context = nullptr;
  int result = driver.attempt("cuDeviceGet", &device, gpu);
  if (result == 0) result = driver.attempt("cuDevicePrimaryCtxRetain", &context, device);
  if (result == 0) {
    result = finish_in_context(driver, context, stream);
    driver.attempt("cuDevicePrimaryCtxRelease_v2", device);
  }
  if (result == 0) return;
  throw Error(Status::device_error, "cannot wait for the tensor's stream on GPU " +
                                        std::to_string(gpu) + ": CUDA error " +
                                        std::to_string(result));
}

}  // namespace polyrail::python
