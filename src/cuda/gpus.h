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

class Gpus final : public device::Locator, Pinned {
 public:
  Gpus(const Settings& settings, const Log& log);
  ~Gpus();

  // All but the noexcept ones throw Error.

  // In locating.cpp.
  std::optional<device::Allocation> locate(ConstBytes buffer, MemoryKind hint) override;
  // Null with no driver. A default stream is that of `device` if the thread has no context.
  std::shared_ptr<device::Marker> mark(CudaStream stream, int device);

  // The device's primary context.
  abi::Context context(int device);
  abi::Function kernel(int device);
  // Null at the pool's bound.
  device::Block pinned_block(int device);
  [[nodiscard]] device::HandleCache& handles() noexcept { return handles_; }

  // Whether any GPU memory has been seen.
  [[nodiscard]] bool in_use() const noexcept { return in_use_.load(std::memory_order_relaxed); }
  void report(const Error& error) noexcept;
  // Logs the first for `what`, which is a literal. Throws in strict mode.
  void fall_back(std::string_view what, std::string_view why);
  // The same for one that a setting asks for, and strict mode allows.
  void tell_once(std::string_view what, std::string_view why);

 private:
  struct Device {
    int handle = 0;
    abi::Context context = nullptr;
    abi::Module module = nullptr;
    abi::Function kernel = nullptr;
    std::optional<Error> no_kernel{};  // compiling it again would be slow, and fail again
  };
  struct PinnedBlock : device::Staging {
    abi::Context context = nullptr;
  };

  Device& open(int device);
  const PinnedBlock* take_free_block() noexcept;
  const PinnedBlock* grow_pool(int device);

  const Settings& settings_;
  const Log& log_;
  device::HandleCache handles_;
  std::atomic<bool> in_use_{false};

  // Compiling and pinning can wait for the whole GPU, so they hold up only each other.
  std::mutex slow_mutex_;  // guards the devices' kernels, and `blocks_`; taken first
  std::vector<std::unique_ptr<PinnedBlock>> blocks_;

  std::mutex mutex_;  // guards what follows
  std::map<int, Device> devices_;
  std::vector<const PinnedBlock*> free_blocks_;  // has room for all
  std::string last_report_;
  std::vector<std::string_view> told_of_;
};

}  // namespace polyrail::cuda
