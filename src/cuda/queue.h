// One stream of ours, and what is under way on it.
#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <vector>

#include "cuda/calls.h"
#include "device/copier.h"

namespace polyrail::cuda {

// Tracks the steps of one transfer, and must outlive them.
struct Progress {
  std::size_t unfinished = 0;
  const char* failed_call = nullptr;
  abi::Result failure = abi::result::success;
};

class Queue : Immovable {
 public:
  // These blocks are what a step reads or writes on the host.
  using Blocks = std::array<device::Block, 2>;

  // Throws Error.
  explicit Queue(abi::Context context);
  ~Queue();

  // `enqueue` puts one step on the stream that it is given. If submit() throws, no part of the step
  // still runs.
  template <typename Enqueue>
  void submit(Progress& progress, Blocks blocks, Enqueue enqueue);

  // Returns room on the device for a kernel's lists, which one step after another overwrites.
  // Throws Error.
  abi::Pointer table();

  [[nodiscard]] bool busy() const noexcept { return !steps_.empty(); }
  [[nodiscard]] bool holds_block() const noexcept {
    return std::ranges::any_of(steps_, [](const Step& step) { return step.blocks != Blocks{}; });
  }
  [[nodiscard]] bool has_step_of(const Progress& progress) const noexcept {
    return std::ranges::find(steps_, &progress, &Step::progress) != steps_.end();
  }
  // Returns whether any step has ended.
  bool poll() noexcept;
  // Waits for the oldest step to end. Requires busy().
  void await_oldest() noexcept;

 private:
  struct Step {
    Event event;
    Progress* progress = nullptr;
    Blocks blocks{};
  };

  Event take_event();
  void end_oldest(const char* call, abi::Result result) noexcept;

  abi::Context context_;
  abi::Stream stream_ = nullptr;
  abi::Pointer table_ = 0;
  std::deque<Step> steps_;
  std::vector<Event> spare_events_;  // has room for all
};

template <typename Enqueue>
void Queue::submit(Progress& progress, Blocks blocks, Enqueue enqueue) {
  const Scope scope(context_);
  steps_.push_back({.event = take_event(), .progress = &progress, .blocks = std::move(blocks)});
  try {
    enqueue(stream_);
    must(calls().record_event, steps_.back().event.get(), stream_);
  } catch (...) {
    calls().drain_stream(stream_);
    steps_.pop_back();
    throw;
  }
  ++progress.unfinished;
}

}  // namespace polyrail::cuda
