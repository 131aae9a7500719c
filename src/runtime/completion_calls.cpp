// An endpoint's calls that take completions.
#include <polyrail/endpoint.h>

#include "engine/core/completions.h"
#include "runtime/worker.h"

namespace polyrail {
using engine::Engine;
using runtime::Worker;

namespace {

[[gnu::always_inline]] inline Batch progress_into(Worker& worker,
                                                  std::span<Completion> out) noexcept {
  worker.progress(engine::open_output(worker.engine, out));
  const std::uint32_t count = engine::close_output(worker.engine);
  return {.first = worker.engine.output, .count = count};
}

// An endpoint that is closing still has completions to give.
[[gnu::noinline]] Batch poll_with_any_guard(Worker& worker, std::span<Completion> out) noexcept {
  const Worker::Guard guard(worker);
  if (guard.status() == Status::forked) return {.status = Status::forked};
  Batch batch = progress_into(worker, out);
  if (guard.locked() && worker.is_over() && batch.empty()) batch.status = Status::closed;
  return batch;
}

}  // namespace

Batch Endpoint::poll(std::span<Completion> completions) noexcept {
  Worker& worker = *worker_;
  if (!worker.enter_gate()) [[unlikely]]
    return poll_with_any_guard(worker, completions);
  return worker.leave_gate(progress_into(worker, completions));
}

Batch Endpoint::wait(std::span<Completion> completions, std::chrono::nanoseconds timeout) noexcept {
  if (completions.empty()) return {.status = Status::invalid_argument};
  Engine& engine = worker_->engine;
  std::uint32_t count = 0;
  // Even a caller that always finds completions waiting makes a pass in each call.
  const auto ready = [&](bool passed) {
    if (passed && (engine.output_next != engine.output || !engine.completions.empty()))
      count = engine::close_output(engine);
    return count != 0;
  };
  const Status status = worker_->wait_until(ready, timeout, completions);
  return {.first = completions.data(), .count = count, .status = status};
}

Completion Endpoint::wait(Request request, std::chrono::nanoseconds timeout) noexcept {
  Completion completion{.status = request.status};
  if (!request) return completion;
  Engine& engine = worker_->engine;
  // With no pass for one that is complete, a loop of sends and waits can still be batched.
  const auto ready = [&](bool /*passed*/) {
    engine::Op* const op = engine::find_request(engine, request.id);
    if (op != nullptr && !engine::has_completion(*op)) return false;
    completion.status = Status::not_found;
    if (op != nullptr) engine::take_completion(engine, *op, completion);
    return true;
  };

  const Status status = worker_->wait_until(ready, timeout);
  if (status != Status::ok) completion.status = status;
  return completion;
}

}  // namespace polyrail
