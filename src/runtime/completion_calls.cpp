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

// These two are waits for Worker::wait_for().

struct BatchWait {
  Engine* engine;
  std::span<Completion> out;
  std::uint32_t* count;

  // Even a caller that always finds completions waiting makes a pass in each call.
  [[nodiscard]] bool begin() const noexcept {
    engine::open_output(*engine, out);
    return false;
  }
  [[nodiscard]] std::size_t budget() const noexcept { return engine->output_room; }
  [[nodiscard]] bool is_over() const noexcept {
    if (engine->output_room == engine->output_size && engine->completions.empty()) return false;
    *count = engine::close_output(*engine);
    return true;
  }
  void pause() const noexcept { engine::close_output(*engine); }
};

struct RequestWait {
  Engine* engine;
  std::uint64_t id;
  Completion* out;
  engine::Op* op = nullptr;

  // A request that is complete costs no pass, so a loop of sends and waits can still be batched.
  [[nodiscard]] bool take_if_ready() noexcept {
    op = engine::find_request(*engine, id);
    return (op == nullptr || engine::has_completion(*op)) && take();
  }
  [[nodiscard]] bool begin() noexcept {
    if (take_if_ready()) return true;
    engine::await_into(*engine, *op, *out);
    return false;
  }
  static std::size_t budget() noexcept { return 1; }
  [[nodiscard]] bool is_over() const noexcept {
    if (engine->awaited == 0) [[likely]]
      return true;
    if (op->id() == id && !engine::has_completion(*op)) return false;
    pause();
    return take();
  }
  void pause() const noexcept { engine::stop_awaiting(*engine); }

  [[nodiscard]] bool take() const noexcept {
    if (op != nullptr && op->id() == id) {
      engine::take_completion(*engine, *op, *out);
    } else {
      out->status = Status::not_found;
    }
    return true;
  }
};

}  // namespace

[[gnu::flatten]] Batch Endpoint::poll(std::span<Completion> completions) noexcept {
  Worker& worker = *worker_;
  if (!worker.enter_gate()) [[unlikely]]
    return poll_with_any_guard(worker, completions);
  return {.first = completions.data(),
          .count = worker.leave_gate(progress_into(worker, completions))};
}

[[gnu::flatten]] Batch Endpoint::wait(std::span<Completion> completions,
                                      std::chrono::nanoseconds timeout) noexcept {
  if (completions.empty()) return {.status = Status::invalid_argument};
  std::uint32_t count = 0;
  const Status status =
      worker_->wait_for(BatchWait{&worker_->engine, completions, &count}, timeout);
  return {.first = completions.data(), .count = count, .status = status};
}

[[gnu::flatten]] Completion Endpoint::wait(Request request,
                                           std::chrono::nanoseconds timeout) noexcept {
  Completion completion{.status = request.status};
  if (!request) return completion;
  RequestWait wait{&worker_->engine, request.id, &completion};
  if (timeout <= std::chrono::nanoseconds::zero() && worker_->enter_gate() &&
      worker_->leave_gate(wait.take_if_ready()))
    return completion;
  const Status status = worker_->wait_for(wait, timeout);
  if (status != Status::ok) completion.status = status;
  return completion;
}

}  // namespace polyrail
