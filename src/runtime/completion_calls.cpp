// An endpoint's calls that take completions.
#include <polyrail/endpoint.h>

#include "engine/core/completions.h"
#include "runtime/worker.h"

namespace polyrail {
using engine::Engine;
using runtime::Worker;

namespace {

// Makes one pass, and returns how many completions it has put in `out`.
[[gnu::always_inline]] inline std::uint32_t progress_into(Worker& worker,
                                                          std::span<Completion> out) noexcept {
  worker.progress(engine::open_output(worker.engine, out));
  return engine::close_output(worker.engine);
}

// An endpoint that is closing still has completions to give.
[[gnu::noinline]] Batch poll_with_any_guard(Worker& worker, std::span<Completion> out) noexcept {
  const Worker::Guard guard(worker);
  if (guard.status() == Status::forked) return {.status = Status::forked};
  Batch batch{.first = out.data(), .count = progress_into(worker, out)};
  if (guard.locked() && worker.is_over() && batch.empty()) batch.status = Status::closed;
  return batch;
}

}  // namespace

[[gnu::flatten]] Batch Endpoint::poll(std::span<Completion> completions) noexcept {
  Worker& worker = *worker_;
  if (!worker.enter_gate()) [[unlikely]]
    return poll_with_any_guard(worker, completions);
  return {.first = completions.data(),
          .count = worker.leave_gate(progress_into(worker, completions))};
}

Batch Endpoint::wait(std::span<Completion> completions, std::chrono::nanoseconds timeout) noexcept {
  if (completions.empty()) return {.status = Status::invalid_argument};
  Engine& engine = worker_->engine;
  std::uint32_t count = 0;
  // Even a caller that always finds completions waiting makes a pass in each call.
  const auto ready = [&](bool passed) {
    if (passed && (engine.output_room != engine.output_size || !engine.completions.empty()))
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
  // A request that is complete costs no pass, so a loop of sends and waits can still be batched.
  const auto ready = [&engine, &completion, id = request.id,
                      op = static_cast<engine::Op*>(nullptr)](bool passed) mutable {
    if (!passed) op = engine::find_request(engine, id);
    if (op == nullptr || op->id() != id) {
      completion.status = Status::not_found;
    } else if (engine::has_completion(*op)) {
      engine::take_completion(engine, *op, completion);
    } else {
      return false;
    }
    return true;
  };
  const Status status = worker_->wait_until(ready, timeout);
  if (status != Status::ok) completion.status = status;
  return completion;
}

}  // namespace polyrail
