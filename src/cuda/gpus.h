// What a context's endpoints share of the GPUs: their primary contexts, the kernel, pinned blocks
// and the cache of handles. It makes no driver call until GPU memory appears. Thread-safe.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "base/settings.h"
#include "cuda/calls.h"
#include "device/copier.h"

namespace polyrail::cuda {

class Gpus final : public device::Locator, Immovable {
 public:
  Gpus(const Settings& settings, const Log& log);
  ~Gpus();

  // All functions that are not noexcept may throw Error.

  // These are defined in locating.cpp. locate() is for a buffer that has to be ready now, so it
  // also sees to it that the application's synchronous copies have landed. find() only asks.
  std::optional<device::Allocation> locate(ConstBytes buffer, MemoryKind hint) override {
    return identify(buffer, hint, true);
  }
  std::optional<device::Allocation> find(ConstBytes buffer, MemoryKind hint) {
    return identify(buffer, hint, false);
  }
  bool is_foreign(ConstBytes buffer) override;
  bool migrates(ConstBytes buffer) noexcept override;
  [[nodiscard]] bool has_met_managed() const noexcept override { return met_managed_; }
  // Marks the present point of a stream, or returns null if no driver is loaded. `placement` is
  // null for host memory. It is defined in ordering.cpp.
  std::shared_ptr<device::Marker> mark(CudaStream stream, const device::Placement* placement);

  // Returns the device's primary context.
  abi::Context context(int device);
  // Loads the kernel the first time.
  abi::Function kernel(int device);
  bool has_kernel(int device) { return open(device).kernel != nullptr; }
  // Returns null if no block is free and the pool is at its bound.
  device::Block pinned_block(int device);
  [[nodiscard]] device::HandleCache& handles() noexcept { return handles_; }

  // Returns whether any GPU memory has been seen. The flag is relaxed, since it guards no data.
  [[nodiscard]] bool in_use() const noexcept { return in_use_.load(std::memory_order_relaxed); }
  void report(const Error& error) noexcept;
  // Logs the first fall-back for each `what`, which must be a literal. In strict mode it throws.
  void fall_back(std::string_view what, std::string_view why);
  // Logs as fall_back() does, for a slower path that strict mode allows.
  void tell_once(std::string_view what, std::string_view why);

 private:
  struct Device {
    int handle = 0;
    abi::Context context = nullptr;
    abi::Module module = nullptr;
    std::atomic<abi::Function> kernel{nullptr};  // in the default order, and set only once
    std::optional<Error> no_kernel{};            // compiling it again would be slow, and fail again
  };
  struct PinnedBlock : device::Staging {
    abi::Context context = nullptr;
  };

  std::optional<device::Allocation> identify(ConstBytes buffer, MemoryKind hint, bool ready_now);
  void note_managed(abi::Pointer address, bool ready_now);
  Device& open(int device);
  const PinnedBlock* take_free_block() noexcept;
  const PinnedBlock* grow_pool(int device);

  const Settings& settings_;
  const Log& log_;
  device::HandleCache handles_;
  std::atomic<bool> in_use_{false};
  // The next two only ever gain bits, and guard no data. They keep the default ordering.
  std::atomic<bool> met_managed_{false};
  std::atomic<std::uint64_t> managed_devices_{0};  // a bit for each that has had managed memory

  // Compiling and pinning can wait for the whole GPU, so they hold up only each other.
  std::mutex slow_mutex_;  // guards the devices' kernels, and `blocks_`; taken first
  std::vector<std::unique_ptr<PinnedBlock>> blocks_;

  std::mutex mutex_;  // guards what follows
  std::map<int, Device> devices_;
  std::vector<const PinnedBlock*> free_blocks_;  // has room for all
  std::string last_report_;
  std::vector<std::string_view> told_of_;
};

// Locates buffers without waiting or setting anything: for a question, or for an operation that
// names a stream.
class AskingLocator final : public device::Locator {
 public:
  explicit AskingLocator(Gpus& gpus) noexcept : gpus_(gpus) {}

  std::optional<device::Allocation> locate(ConstBytes buffer, MemoryKind hint) override {
    return gpus_.find(buffer, hint);
  }

 private:
  Gpus& gpus_;
};

}  // namespace polyrail::cuda
