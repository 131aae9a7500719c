// Modules and launches, and the memory that a kernel may touch.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "models/cuda/device.h"
#include "models/cuda/ptx.h"

namespace polyrail::test::cuda::model {

struct Module {
  Context* context;
  std::vector<ptx::Kernel> kernels;
};

namespace {

// Unlike a copy, a kernel reaches only what is mapped into its own context.
class KernelMemory final : public ptx::Memory {
 public:
  explicit KernelMemory(const Context& context) : context_(context) {}

  std::byte* at(std::uint64_t address, std::size_t size, bool writing) override {
    const Mapping*& recent = recent_.at(writing ? 1 : 0);
    if (recent == nullptr || address - recent->start >= recent->size) {
      recent = state().space.find(address).get();
      if (recent == nullptr) throw ptx::Error("an address that is not mapped");
      if (!is_permitted(*recent, writing)) throw ptx::Error("memory that the context cannot reach");
      recent->check_alive();
      recent->migrate();
    }
    if (size > recent->end() - address) throw ptx::Error("an access past an allocation's end");
    return recent->bytes_at(address);
  }

 private:
  [[nodiscard]] bool is_permitted(const Mapping& mapping, bool writing) const {
    const int needed = writing ? may_read_and_write : may_read;
    if (mapping.kind == Kind::mapped)
      return (mapping.rights.at(context_.device) & needed) == needed;
    if (mapping.kind == Kind::pooled) return mapping.block->header().device == context_.device;
    return mapping.context == &context_ || !mapping.block;
  }

  const Context& context_;
  std::array<const Mapping*, 2> recent_{};
};

std::shared_ptr<Module> module_of(ModuleHandle handle) {
  const auto found = state().modules.find(handle);
  if (found == state().modules.end()) violation("a module was used that is not loaded");
  return found->second.second;
}

}  // namespace

Result load_module(ModuleHandle* module, const void* image) {
  Context& context = current();
  drain(context);
  const auto* const text = static_cast<const char*>(image);
  // For ptxas to check exactly what the driver is given.
  if (const char* file = std::getenv("CUDA_MODEL_PTX_FILE")) std::ofstream(file) << text;
  try {
    auto loaded = std::make_shared<Module>(Module{&context, ptx::parse(text)});
    *module = state().new_handle<ModuleHandle>();
    state().modules[*module] = {&context, std::move(loaded)};
  } catch (const ptx::Error& error) {
    violation(std::string("PTX, ") + error.what());
  }
  return Result::success;
}

Result unload_module(ModuleHandle module) {
  require(module_of(module)->context == &current(), Result::invalid_context);
  state().modules.erase(module);
  drain(current());  // afterwards, as in close_ipc_handle()
  return Result::success;
}

Result find_function(FunctionHandle* function, ModuleHandle module, const char* name) {
  current();
  const auto loaded = module_of(module);
  const auto found = std::ranges::find(loaded->kernels, name, &ptx::Kernel::name);
  require(found != loaded->kernels.end(), Result::not_found);
  *function = state().new_handle<FunctionHandle>();
  state().functions[*function] = {loaded,
                                  static_cast<std::size_t>(found - loaded->kernels.begin())};
  return Result::success;
}

Result launch(FunctionHandle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
              unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
              StreamHandle stream, void** parameters, void** extra) {
  const Context& context = current();
  require(state().functions.contains(function), Result::invalid_handle);
  const Function& code = state().functions[function];
  const auto module = code.module.lock();
  const auto queue = stream_of(stream);
  require(module && module->context == &context && queue->context == &context,
          Result::invalid_handle);
  const ptx::Kernel& kernel = module->kernels[code.index];
  const std::uint64_t threads = std::uint64_t{block_x} * block_y * block_z;
  const std::uint64_t blocks = std::uint64_t{grid_x} * grid_y * grid_z;
  require(threads != 0 && threads <= kernel.most_threads && block_z <= 64);
  require(blocks != 0 && grid_x <= INT32_MAX && grid_y <= UINT16_MAX && grid_z <= UINT16_MAX);
  if (shared_bytes != 0 || extra != nullptr) violation("such a launch is not modelled");

  ptx::Launch launched{.grid = {grid_x, grid_y, grid_z}, .block = {block_x, block_y, block_z}};
  launched.parameters.resize(kernel.parameter_bytes);
  for (const auto& [offset, size] : kernel.parameters) {
    require(parameters != nullptr);
    std::memcpy(&launched.parameters[offset], *parameters++, size);
  }
  const auto step = [&context, code, launched, left = blocks]() mutable {
    const auto loaded = code.module.lock();
    if (!loaded) violation("a module was unloaded while its kernel ran");
    try {
      KernelMemory memory(context);
      ptx::run_block(loaded->kernels[code.index], launched, --left, memory);
    } catch (const ptx::Error& error) {
      violation(loaded->kernels[code.index].name + ", " + error.what());
    }
    return left == 0;
  };
  enqueue(queue, {.step = step});
  return Result::success;
}

}  // namespace polyrail::test::cuda::model
