// One side's message buffers: a single block from malloc, which every size of the run reuses.
#pragma once

#include <polyrail/operation.h>

#include <cstddef>
#include <cstdlib>
#include <memory>

#include "perf/plan.h"

namespace polyrail::cli {

class Buffers {
 public:
  Buffers() = default;
  // Writes to all of it, so that no page is first touched while the clock runs.
  explicit Buffers(const Plan& plan);

  // Slots do not overlap. A ping-pong has two; a stream has one, or a window of them to verify.
  [[nodiscard]] Bytes slot(std::size_t index, std::size_t size) const;

 private:
  std::unique_ptr<std::byte, void (*)(void*)> block_{nullptr, std::free};
};

}  // namespace polyrail::cli
