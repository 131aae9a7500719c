// One side's buffers: a single block, which every size of the run reuses.
#pragma once

#include <polyrail/context.h>

#include <cstddef>
#include <cstdlib>
#include <memory>

#include "perf/plan.h"

namespace polyrail::cli {

class Buffers {
 public:
  Buffers() = default;
  // Writes to all of it, so that no page is first touched while the clock runs.
  Buffers(const Context& context, const Plan& plan);

  [[nodiscard]] Bytes block() const { return block_; }
  // Slots do not overlap. A ping-pong has two; a stream has one, or a window of them to verify.
  [[nodiscard]] Bytes slot(std::size_t index, std::size_t size) const;
  // Where that slot starts in the block, on either side.
  static std::size_t offset(std::size_t index, std::size_t size);

 private:
  // One of these two owns the block.
  std::unique_ptr<std::byte, void (*)(void*)> private_{nullptr, std::free};
  Memory shared_;
  Bytes block_;
};

}  // namespace polyrail::cli
