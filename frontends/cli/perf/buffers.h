// One side's buffers: a single block, which every size of the run reuses.
#pragma once

#include <polyrail/context.h>

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <vector>

#include "gpu.h"
#include "perf/plan.h"

namespace polyrail::cli {

class Buffers {
 public:
  Buffers() = default;
  // Writes to the whole block, so that no page is first touched while the clock runs.
  Buffers(const Context& context, const Plan& plan);

  [[nodiscard]] Bytes block() const { return block_; }
  // Slots do not overlap. A ping-pong has two; a stream has one, or a window of them to verify.
  [[nodiscard]] Bytes slot(std::size_t index, std::size_t size) const;
  // Gives where that slot starts in the block, on either side.
  static std::size_t offset(std::size_t index, std::size_t size);

  [[nodiscard]] bool on_gpu() const noexcept { return gpu_ != nullptr; }

  // These serve --verify, which cannot touch GPU memory itself. The contents are a Pattern or
  // Pages.
  template <typename Contents, typename... Arguments>
  void fill(Bytes slot, const Contents& contents, Arguments... arguments) const {
    const Bytes on_host = gpu_ ? Bytes{mirror_}.first(slot.size()) : slot;
    contents.fill(on_host, arguments...);
    if (gpu_) gpu_->copy(slot, on_host);
  }
  template <typename Contents, typename... Arguments>
  void check(ConstBytes slot, const Contents& contents, Arguments... arguments) const {
    contents.check(gpu_ ? fetch(slot) : slot, arguments...);
  }

 private:
  [[nodiscard]] ConstBytes fetch(ConstBytes slot) const;
  void allocate_on_gpu(const Plan& plan, std::size_t bytes);

  // One of these three owns the block.
  std::unique_ptr<Gpu> gpu_;
  std::unique_ptr<std::byte, void (*)(void*)> private_{nullptr, std::free};
  Memory shared_;
  Bytes block_;
  mutable std::vector<std::byte> mirror_;  // room for one slot of GPU memory
};

}  // namespace polyrail::cli
