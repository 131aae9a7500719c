// Decides whose turn it is among the transfers that wait for the same links, or for the same core.
//
// Transfers of one priority and of like size go in order, so that each of a stream ends as early as
// it can. Such queues share by bytes, in proportion to their priorities' weights. So a transfer
// never waits for one that is more than four times as long, and none is starved.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <forward_list>
#include <new>
#include <tuple>

#include "engine/core/op.h"

namespace polyrail::engine {

class Turns {
 public:
  class Queue : public List<Transfer, Working> {
   public:
    // Counts so many bytes of the queue's transfers as moved.
    void charge(std::uint64_t bytes) noexcept { charged_ += bytes * price_; }

   private:
    friend class Turns;

    std::uint64_t charged_ = 0;
    std::uint8_t price_ = 0;
    std::uint8_t size_class_ = 0;
  };

  [[nodiscard]] bool empty() const noexcept {
    return first_.empty() && std::ranges::all_of(others_, &Queue::empty);
  }

  // Gives the queue whose turn it is. That is empty only if all are.
  [[nodiscard]] Queue& due() noexcept {
    Queue* best = &first_;
    for (Queue& queue : others_) {
      if (!queue.empty() && (best->empty() || goes_before(queue, *best))) best = &queue;
    }
    return *best;
  }

  // Adds a transfer that is in no list. It leaves by its hook.
  void push(Transfer& transfer) noexcept {
    const Op& op = *transfer.op;
    Queue& queue = queue_for(price_of(op.priority), size_class_of(op.result.bytes));
    // A queue earns nothing while it is empty, and keeps its debt only while others wait.
    if (queue.empty())
      queue.charged_ = empty() ? forget_debts() : std::max(queue.charged_, due().charged_);
    queue.push(transfer);
  }

  // Gives the first queue that passes the test, or null. The test may add transfers.
  template <typename Test>
  Queue* find(Test test) noexcept {
    if (test(first_)) return &first_;
    const auto found = std::ranges::find_if(others_, test);
    return found != others_.end() ? &*found : nullptr;
  }

 private:
  static std::uint8_t price_of(Priority priority) noexcept {
    if (priority == Priority::high) return 1;
    return priority == Priority::low ? 64 : 8;
  }
  // The classes end at 64 KiB, 256 KiB, and so on.
  static std::uint8_t size_class_of(std::uint64_t bytes) noexcept {
    return static_cast<std::uint8_t>((std::bit_width(bytes >> 16U) + 1) / 2);
  }
  static bool goes_before(const Queue& one, const Queue& other) noexcept {
    return std::tie(one.charged_, one.price_, one.size_class_) <
           std::tie(other.charged_, other.price_, other.size_class_);
  }

  std::uint64_t forget_debts() noexcept {
    for (Queue& queue : others_) queue.charged_ = 0;
    return first_.charged_ = 0;
  }

  // With no memory for another queue, the transfer waits its turn in the first.
  Queue& queue_for(std::uint8_t price, std::uint8_t size_class) noexcept {
    const auto is_alike = [&](const Queue& queue) {
      return queue.price_ == price && queue.size_class_ == size_class;
    };
    if (Queue* const alike = find(is_alike)) return *alike;
    Queue* spare = find([](const Queue& queue) { return queue.empty(); });
    try {
      if (spare == nullptr) spare = &others_.emplace_front();
    } catch (const std::bad_alloc&) {
      return first_;
    }
    spare->charged_ = 0;
    spare->price_ = price;
    spare->size_class_ = size_class;
    return *spare;
  }

  Queue first_;
  std::forward_list<Queue> others_;
};

}  // namespace polyrail::engine
