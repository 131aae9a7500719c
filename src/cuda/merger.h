// Merges the copies of short transfers into one launch. A copy call takes the CPU as long as the
// GPU takes to move several megabytes.
#pragma once

#include <map>

#include "cuda/copies.h"

namespace polyrail::cuda {

class Merger : Immovable {
 public:
  Merger(Copier& copier, Gpus& gpus) noexcept : copier_(copier), gpus_(gpus) {}

  void open() noexcept { open_ = true; }
  [[nodiscard]] bool is_open() const noexcept { return open_; }
  // Begins copies across, whose short pieces wait for close().
  std::unique_ptr<device::Copies> begin(int device);
  void close() noexcept;

 private:
  struct Batch;
  class Member;

  void launch(int device) noexcept;

  Copier& copier_;
  Gpus& gpus_;
  bool open_ = false;
  std::map<int, std::shared_ptr<Batch>> waiting_;  // by device; null where nothing waits
};

}  // namespace polyrail::cuda
