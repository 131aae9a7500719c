// Merges the copies of short transfers into one call of the driver. A copy call takes the CPU as
// long as the GPU takes to move several megabytes.
#pragma once

#include <algorithm>
#include <array>
#include <map>

#include "cuda/copies.h"

namespace polyrail::cuda {

class Merger : Immovable {
 public:
  Merger(Copier& copier, Gpus& gpus) noexcept : copier_(copier), gpus_(gpus) {}

  // These four are described with device::Copier.
  std::unique_ptr<device::Copies> begin(const Plan& plan);
  void start() noexcept { ++depth_; }
  void stop() noexcept;
  [[nodiscard]] bool is_backed_up(device::Way way, int device) const noexcept;

  [[nodiscard]] bool has_waiting() const noexcept {
    return std::ranges::any_of(lanes_,
                               [](const auto& each) { return each.second.waiting != nullptr; });
  }

 private:
  struct Batch;
  class Member;
  struct Lane {
    std::shared_ptr<Batch> waiting;
    std::array<std::weak_ptr<Batch>, 2> latest;  // of those that were launched
  };

  void launch(Lane& lane) noexcept;

  Copier& copier_;
  Gpus& gpus_;
  unsigned depth_ = 0;
  std::map<std::pair<device::Way, int>, Lane> lanes_;
};

}  // namespace polyrail::cuda
