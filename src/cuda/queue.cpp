#include "cuda/queue.h"

#include <bit>

namespace polyrail::cuda {
namespace {

// The driver clamps this to its most urgent priority, so that a short kernel of ours need not wait
// until a long one of the application's has started all its blocks.
constexpr int top_priority = -100;

}  // namespace

Queue::Queue(abi::Context context) : context_(context) {
  const Scope scope(context_);
  must(calls().create_stream, &stream_, abi::non_blocking_stream, top_priority);
}

Queue::~Queue() {
  const Scope scope(context_, std::nothrow);
  if (table_ != 0) calls().free(table_);
  calls().destroy_stream(stream_);
}

abi::Pointer Queue::table() {
  if (table_ != 0) return table_;
  const Scope scope(context_);
  abi::Pointer made = 0;
  must(calls().allocate, &made, device::block_bytes);
  return table_ = made;
}

Event Queue::take_event() {
  if (spare_events_.empty()) {
    spare_events_.reserve(std::bit_ceil(steps_.size() + 1));
    return make_event(context_);
  }
  Event event = std::move(spare_events_.back());
  spare_events_.pop_back();
  return event;
}

// After a failure the step may still be running, unless the context is dead.
void Queue::end_oldest(const char* call, abi::Result result) noexcept {
  Step& step = steps_.front();
  if (result != abi::result::success) {
    calls().drain_stream(stream_);
    step.progress->failed_call = call;
    step.progress->failure = result;
  }
  --step.progress->unfinished;
  spare_events_.push_back(std::move(step.event));
  steps_.pop_front();
}

bool Queue::poll() noexcept {
  if (steps_.empty()) return false;
  const Scope scope(context_, std::nothrow);
  const std::size_t before = steps_.size();
  while (!steps_.empty()) {
    const abi::Result result = calls().query_event(steps_.front().event.get());
    if (result == abi::result::not_ready) break;
    end_oldest(calls().query_event.symbol, result);
  }
  return steps_.size() != before;
}

void Queue::await_oldest() noexcept {
  const Scope scope(context_, std::nothrow);
  end_oldest(calls().await_event.symbol, calls().await_event(steps_.front().event.get()));
}

}  // namespace polyrail::cuda
