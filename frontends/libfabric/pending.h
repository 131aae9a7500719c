// What we remember of an operation from its posting to its completion, whose context it is.
#pragma once

#include <polyrail/operation.h>
#include <rdma/fi_eq.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

namespace polyrail::fi {

struct Pending {
  // For the few that cannot use the caller's buffers as they are.
  struct Scratch {
    std::vector<std::byte> bytes;
    std::vector<Bytes> scatter_to;  // where `bytes` go on success
  };

  void* context = nullptr;
  std::uint64_t flags = 0;    // of its completion
  std::uint64_t request = 0;  // 0 while it is free
  Pending* next_free = nullptr;
  bool reported = false;             // its success gets an entry
  bool plain = false;                // and that entry is all there is to do
  std::unique_ptr<Scratch> scratch;  // kept for its next use

  Scratch& need_scratch() {
    if (!scratch) scratch = std::make_unique<Scratch>();
    return *scratch;
  }
};

[[gnu::always_inline]] inline fi_cq_tagged_entry fields_of(const Pending& operation,
                                                           const Completion& completion) noexcept {
  const bool brought_data = completion.has_data && (operation.flags & FI_RECV) != 0;
  return {.op_context = operation.context,
          .flags = operation.flags | (brought_data ? FI_REMOTE_CQ_DATA : 0),
          .len = completion.bytes,
          .buf = completion.buffer,
          .data = completion.data,
          .tag = completion.tag};
}

class PendingPool {
 public:
  [[nodiscard]] bool has_spare() const noexcept { return free_ != nullptr; }
  void grow() {
    for (int i = 0; i < 256; ++i) release(all_.emplace_back());
  }

  // It stays free until take_spare(), so there is nothing to undo if posting fails.
  [[gnu::always_inline]] Pending& describe_spare(void* context, std::uint64_t flags, bool reported,
                                                 bool plain) noexcept {
    Pending& operation = *free_;
    operation.context = context;
    operation.flags = flags;
    operation.reported = reported;
    operation.plain = plain;
    return operation;
  }
  void take_spare(Request request) noexcept {
    Pending& operation = *free_;
    free_ = operation.next_free;
    operation.request = request.id;
  }
  void release(Pending& operation) noexcept {
    operation.request = 0;
    operation.next_free = free_;
    free_ = &operation;
  }

  // Calls `visit` for those that are posted, until it gives true. It starts where it last stopped,
  // since operations tend to be cancelled in the order of posting, or in the reverse.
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
