// The record of an operation from its posting to its completion, which has it as its context.
#pragma once

#include <polyrail/operation.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

namespace polyrail::fi {

struct Pending {
  // Scratch serves the few operations that cannot use the caller's buffers as they are.
  struct Scratch {
    std::vector<std::byte> bytes;
    std::vector<Bytes> scatter_to;  // where `bytes` go on success
  };

  // What a completion leaves to do, beyond an entry and a count.
  enum class Ending : std::uint8_t {
    plain,
    scatter,  // the results of an atomic lie in `scratch`
    many,     // a multi-receive buffer lives on until its release
  };

  void* context = nullptr;
  std::uint64_t flags = 0;    // of its completion
  std::uint64_t request = 0;  // 0 while it is free
  Pending* next_free = nullptr;
  bool reported = false;  // its success gets an entry
  Ending ending = Ending::plain;
  std::unique_ptr<Scratch> scratch;  // kept for its next use

  Scratch& need_scratch() {
    if (!scratch) scratch = std::make_unique<Scratch>();
    return *scratch;
  }
};

class PendingPool {
 public:
  [[nodiscard]] bool has_spare() const noexcept { return free_ != nullptr; }
  void grow() {
    for (int i = 0; i < 256; ++i) release(all_.emplace_back());
  }

  // The spare stays free until take(), so there is nothing to undo if posting fails.
  [[nodiscard]] Pending& spare() const noexcept { return *free_; }
  void take(Pending& spare, Request request) noexcept {
    free_ = spare.next_free;
    spare.request = request.id;
  }
  void release(Pending& operation) noexcept {
    operation.request = 0;
    operation.next_free = free_;
    free_ = &operation;
  }

  // Calls `visit` for each posted operation, until that gives true. The search starts where the
  // last one stopped, since operations tend to be cancelled in the order of posting, or in the
  // reverse.
  template <typename Visit>
  bool search(Visit visit) noexcept {
    const std::size_t size = all_.size();
    for (std::size_t step = 0; step < size; ++step) {
      const std::size_t offset = step % 2 == 0 ? step / 2 : size - 1 - step / 2;
      const std::size_t at = (last_found_ + offset) % size;
      if (all_[at].request == 0 || !visit(all_[at])) continue;
      last_found_ = at;
      return true;
    }
    return false;
  }

 private:
  Pending* free_ = nullptr;
  std::deque<Pending> all_;
  std::size_t last_found_ = 0;
};

}  // namespace polyrail::fi
