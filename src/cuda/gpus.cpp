#include "cuda/gpus.h"

#include <algorithm>

#include "cuda/kernel.h"
#include "os/standard_descriptors.h"

namespace polyrail::cuda {

Gpus::Gpus(const Settings& settings, const Log& log)
    : settings_(settings),
      log_(log),
      handles_(settings.cache == CacheMode::off ? 0 : settings.cuda_handles) {}

// The endpoints have gone, and with them all holds and copies. At exit the driver may have gone
// too, and then refuses these calls.
Gpus::~Gpus() {
  handles_.evict_idle();
  for (const auto& block : blocks_) {
    const Scope scope(block->context, std::nothrow);
    calls().free_pinned(block->bytes);
  }
  for (const auto& [ordinal, device] : devices_) {
    if (device.context == nullptr) continue;
    if (device.module != nullptr) {
      const Scope scope(device.context, std::nothrow);
      calls().unload_module(device.module);
    }
    const Relaxed relaxed;
    calls().release_context(device.handle);
  }
}

Gpus::Device& Gpus::open(int device) {
  const std::lock_guard lock(mutex_);
  Device& entry = devices_[device];
  if (entry.context == nullptr) {
    abi::Context context = nullptr;
    os::reserve_standard_descriptors();  // the driver may open some, here and below
    const Relaxed relaxed;
    must(calls().get_device, &entry.handle, device);
    must(calls().retain_context, &context, entry.handle);
    entry.context = context;
    in_use_.store(true, std::memory_order_relaxed);
  }
  return entry;
}

abi::Context Gpus::context(int device) { return open(device).context; }

abi::Function Gpus::kernel(int device) {
  const std::lock_guard lock(slow_mutex_);
  Device& entry = open(device);
  if (entry.kernel != nullptr) return entry.kernel;
  if (entry.no_kernel) throw Error(*entry.no_kernel);
  os::reserve_standard_descriptors();
  const Scope scope(entry.context);
  try {
    abi::Module module = entry.module;
    abi::Function function = nullptr;
    if (module == nullptr) must(calls().load_module, &module, kernel_text);
    entry.module = module;
    must(calls().find_function, &function, module, kernel_name);
    return entry.kernel = function;
  } catch (const Error& error) {
    if (error.status() != Status::out_of_resources) entry.no_kernel = error;
    throw;
  }
}

const Gpus::PinnedBlock* Gpus::take_free_block() noexcept {
  const std::lock_guard lock(mutex_);
  if (free_blocks_.empty()) return nullptr;
  const PinnedBlock* const block = free_blocks_.back();
  free_blocks_.pop_back();
  return block;
}

const Gpus::PinnedBlock* Gpus::grow_pool(int device) {
  const std::lock_guard growing(slow_mutex_);
  if (blocks_.size() >= settings_.cuda_staging / device::block_bytes) return nullptr;
  blocks_.reserve(std::bit_ceil(blocks_.size() + 1));
  {
    const std::lock_guard lock(mutex_);
    free_blocks_.reserve(blocks_.capacity());
  }
  auto made = std::make_unique<PinnedBlock>();
  made->context = context(device);
  const Scope scope(made->context);
  os::reserve_standard_descriptors();
  void* bytes = nullptr;
  must(calls().allocate_pinned, &bytes, device::block_bytes, abi::portable_and_mapped);
  made->bytes = static_cast<std::byte*>(bytes);
  made->pinned = true;
  return blocks_.emplace_back(std::move(made)).get();
}

device::Block Gpus::pinned_block(int device) {
  const PinnedBlock* block = take_free_block();
  if (block == nullptr) block = grow_pool(device);
  if (block == nullptr) return nullptr;
  return {block, [this](const PinnedBlock* used) {
            const std::lock_guard giving_back(mutex_);
            free_blocks_.push_back(used);
          }};
}

void Gpus::report(const Error& error) noexcept {
  if (error.status() == Status::slow_path) return;  // fall_back() has told of it
  const std::lock_guard lock(mutex_);
  if (last_report_ == error.what()) return;
  log_.write(LogLevel::warn, "GPU memory: {}: {}", to_string(error.status()), error.what());
  try {
    last_report_ = error.what();
  } catch (const std::bad_alloc&) {  // it will only be logged again
  }
}

void Gpus::tell_once(std::string_view what, std::string_view why) {
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(told_of_, what) != 0) return;
  told_of_.push_back(what);
  log_.write(LogLevel::warn, "GPU memory: {}, as {}", what, why);
}

void Gpus::fall_back(std::string_view what, std::string_view why) {
  if (!settings_.strict) return tell_once(what, why);
  tell_once("transfers fail in strict mode", why);
  throw Error(Status::slow_path, std::string(why));
}

}  // namespace polyrail::cuda
