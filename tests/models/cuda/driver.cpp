#include "models/cuda/driver.h"

#include <dlfcn.h>

#include <ostream>
#include <sstream>

#include "support/process.h"

namespace polyrail::test::cuda {
namespace {

constexpr const char* library_name = "libcuda.so.1";

template <typename Function>
void resolve(void* library, const char* symbol, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  // Only the library calls this one, and it does without.
  if (function == nullptr && std::string_view(symbol) != "cuMemcpyBatchAsync_v2")
    throw Skip{std::string("the CUDA driver is too old to have ") + symbol};
}

Driver load() {
  void* const library = dlopen(library_name, RTLD_NOW);
  if (library == nullptr) throw Skip{std::string("there is no CUDA driver: ") + dlerror()};
  Driver loaded;
#define CUDA_RESOLVE(symbol, name, parameters, arguments) resolve(library, #symbol, loaded.name);
  CUDA_FUNCTIONS(CUDA_RESOLVE)
#undef CUDA_RESOLVE
  if (void* const get = dlsym(library, controls_symbol)) {
    loaded.controls = reinterpret_cast<Controls* (*)()>(get)();
  }
  return loaded;
}

}  // namespace

const Driver& driver() {
  static const Driver loaded = load();
  return loaded;
}

Controls& controls() {
  if (driver().controls == nullptr) throw Skip{"it needs the model of the driver"};
  return *driver().controls;
}

bool is_driver_loaded() { return dlopen(library_name, RTLD_NOW | RTLD_NOLOAD) != nullptr; }

void must(Result result, const char* file, int line) {
  if (result == Result::success) return;
  std::ostringstream text;
  PrintTo(result, &(text << file << ':' << line << ": the driver gave "));
  throw std::runtime_error(text.str());
}

void PrintTo(Result result, std::ostream* out) {
  const char* name = nullptr;
  driver().error_name(result, &name);
  *out << (name != nullptr ? name : "an unknown error");
}

void PrintTo(const Held& held, std::ostream* out) {
  *out << held.allocations << " allocations, " << held.pinned_bytes << " pinned bytes, "
       << held.ipc_mappings << " IPC mappings, " << held.imported_blocks << " imported blocks, "
       << held.block_handles << " handles of blocks, " << held.reservations << " reservations, "
       << held.streams << " streams, " << held.events << " events, " << held.modules << " modules, "
       << held.context_references << " references to contexts";
}

}  // namespace polyrail::test::cuda
