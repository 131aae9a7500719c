// Declares the few functions of the driver that it needs, so that building needs no toolkit.
#include "gpu.h"

#include <dlfcn.h>

#include <array>

#include "fail.h"

namespace polyrail::cli {
namespace {

constexpr int first_device = 0;
constexpr int out_of_memory = 2;
void* const default_stream = nullptr;

void* symbol_named(const char* name) {
  static void* const library = [] {
    void* const loaded = dlopen("libcuda.so.1", RTLD_NOW);
    if (loaded == nullptr) fail("GPU memory needs NVIDIA's driver: {}", dlerror());
    return loaded;
  }();
  void* const symbol = dlsym(library, name);
  if (symbol == nullptr) fail("the CUDA driver is too old: it has no {}", name);
  return symbol;
}

// Device addresses are 64-bit integers, which are passed as pointers are.
template <typename... Parameters>
class Function {
 public:
  explicit Function(const char* name)
      : name_(name), call_(reinterpret_cast<decltype(call_)>(symbol_named(name))) {}

  [[nodiscard]] int attempt(Parameters... arguments) const { return call_(arguments...); }
  void operator()(Parameters... arguments) const { check(call_(arguments...)); }

  void check(int result) const {
    if (result == 0) return;
    const char* text = nullptr;
    const bool known = Function<int, const char**>{"cuGetErrorName"}.attempt(result, &text) == 0;
    fail("cannot use the GPU: {} gave {}", name_, known ? text : std::to_string(result));
  }

 private:
  const char* name_;
  int (*call_)(Parameters...);
};

struct Driver {
  Function<unsigned> init{"cuInit"};
  Function<char*, int, int> device_name{"cuDeviceGetName"};
  Function<void**, int> retain_context{"cuDevicePrimaryCtxRetain"};
  Function<int> release_context{"cuDevicePrimaryCtxRelease_v2"};
  Function<void*> set_context{"cuCtxSetCurrent"};
  Function<void**, std::size_t> allocate{"cuMemAlloc_v2"};
  Function<void*> free{"cuMemFree_v2"};
  Function<void*, unsigned char, std::size_t> set_bytes{"cuMemsetD8_v2"};
  Function<void*, const void*, std::size_t, void*> start_copy{"cuMemcpyAsync"};
  Function<void*> await_stream{"cuStreamSynchronize"};
};

const Driver& driver() {
  static const Driver functions;
  return functions;
}

}  // namespace

Gpu::Gpu() {
  void* context = nullptr;
  driver().init(0);
  driver().retain_context(&context, first_device);
  driver().set_context(context);
}

Gpu::~Gpu() {
  for (void* start : allocations_) static_cast<void>(driver().free.attempt(start));
  static_cast<void>(driver().release_context.attempt(first_device));
}

std::string Gpu::name() const {
  std::array<char, 256> text{};
  driver().device_name(text.data(), static_cast<int>(text.size()), first_device);
  return text.data();
}

Bytes Gpu::allocate(std::size_t size) {
  void* start = nullptr;
  const int result = driver().allocate.attempt(&start, size);
  if (result == out_of_memory) return {};
  driver().allocate.check(result);
  allocations_.push_back(start);
  driver().set_bytes(start, 0x5a, size);
  await_copies();
  return {static_cast<std::byte*>(start), size};
}

void Gpu::start_copy(Bytes to, ConstBytes from) const {
  if (!from.empty()) driver().start_copy(to.data(), from.data(), from.size(), default_stream);
}

void Gpu::await_copies() const { driver().await_stream(default_stream); }

}  // namespace polyrail::cli
