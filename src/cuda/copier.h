// An endpoint's side of the CUDA driver: a stream for each device and way, made on first use.
#pragma once

#include <map>
#include <utility>

#include "cuda/gpus.h"
#include "cuda/merger.h"
#include "cuda/queue.h"
#include "device/copier.h"

namespace polyrail::cuda {

class Copier final : public device::Copier, Immovable {
 public:
  explicit Copier(Gpus& gpus) noexcept : gpus_(gpus) {}

  std::optional<device::Allocation> locate(ConstBytes buffer, MemoryKind hint) override {
    return gpus_.find(buffer, hint);
  }
  bool migrates(ConstBytes buffer) noexcept override { return gpus_.migrates(buffer); }
  void verify(const device::Allocation& allocation, std::uint64_t from, std::uint64_t to) override;

  device::Block take_block(int device, std::size_t bytes) override;
  device::Block take_slice(int device, std::size_t bytes) override;
  device::Block spare_block(int device) override;
  // Is like take_block(), for a kernel's lists, which are hardly slower for being pageable.
  device::Block take_list_block(int device);

  Queue& queue_for(device::Way way, int device);
  std::unique_ptr<device::Copies> begin(device::Way way, const device::Placement& ours,
                                        bool near) override;
  std::unique_ptr<device::Copies> begin_merged(device::Way way, const device::Placement& ours,
                                               bool near) override;
  void start_merging() noexcept override { merger_.start(); }
  void stop_merging() noexcept override { merger_.stop(); }
  [[nodiscard]] bool is_backed_up(device::Way way, int device) const noexcept override {
    return merger_.is_backed_up(way, device);
  }

  bool poll() noexcept override;
  [[nodiscard]] bool busy() const noexcept override;

  // The exports and begin_import() are defined in sharing.cpp.
  device::Export export_from(const device::Allocation& allocation, std::uint64_t from) override;
  os::Fd export_dmabuf(const device::Allocation& allocation, ConstBytes pages) noexcept override;
  std::unique_ptr<device::Importer> begin_import(device::Sharing sharing, std::uint64_t bytes,
                                                 int device) override;
  [[nodiscard]] device::HandleCache& handles() noexcept override { return gpus_.handles(); }

  void report(const Error& error) noexcept override { gpus_.report(error); }

 private:
  // Returns null if no block comes free. `refusal` is set if the pool could not grow.
  device::Block await_pinned_block(int device, std::optional<Error>& refusal);

  Gpus& gpus_;
  std::map<std::pair<device::Way, int>, Queue> queues_;
  std::weak_ptr<const device::Staging> sliced_;  // goes back to the pool with its last slice
  std::size_t sliced_bytes_ = 0;
  Merger merger_{*this, gpus_};
};

}  // namespace polyrail::cuda
