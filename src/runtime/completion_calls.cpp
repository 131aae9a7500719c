// An endpoint's calls that take completions.
#include <polyrail/endpoint.h>

#include "engine/completions.h"
#include "runtime/driver.h"

namespace polyrail {
namespace {

using engine::Engine;
using runtime::Driver;

[[gnu::noinline]] Batch wait_any(Driver& driver, std::span<Completion> completions,
                                 Duration timeout) noexcept {
  if (completions.empty()) return {.status = Status::invalid_argument};
  std::uint32_t count = 0;
  const auto ready = [&] {
    if (driver.engine.has_news()) count = engine::close_tray(driver.engine);
    return count != 0;
  };
  const Status status = driver.wait_until(ready, timeout, completions);
  return {.first = completions.data(), .count = count, .status = status};
}

}  // namespace

Batch Endpoint::poll(std::span<Completion> completions) noexcept {
  const Driver::Turn turn(*driver_);
  if (turn.status() == Status::forked) [[unlikely]]
    return {.status = Status::forked};
  engine::open_tray(driver_->engine, completions);
  driver_->pass(completions.size());
  Batch batch{.first = completions.data(), .count = engine::close_tray(driver_->engine)};
  if (turn.locked() && driver_->is_over() && batch.empty()) batch.status = Status::closed;
  return batch;
}

Batch Endpoint::wait(std::span<Completion> completions, std::chrono::nanoseconds timeout) noexcept {
  Driver& driver = *driver_;
  // The first microsecond or two need no clock, whatever the timeout.
  if (timeout > Duration::zero() && driver.enter_gate()) [[likely]] {
    engine::open_tray(driver.engine, completions);
    for (int i = 0; i < runtime::passes_between_clock_reads; ++i) {
      if (driver.pass(completions.size()) || driver.engine.has_news()) break;
      os::relax();
    }
    const std::uint32_t count = engine::close_tray(driver.engine);
    driver.end_gate_turn();
    if (count != 0) [[likely]]
      return {.first = completions.data(), .count = count};
  }
  return wait_any(driver, completions, timeout);
}

Completion Endpoint::wait(Request request, std::chrono::nanoseconds timeout) noexcept {
  Completion completion{.status = request.status};
  if (!request) return completion;
  Engine& engine = driver_->engine;
  const auto ready = [&] {
    engine::Op* const op = engine::find_request(engine, request.id);
    if (op != nullptr && !engine::has_completion(*op)) return false;
    completion.status = Status::not_found;
    if (op != nullptr) engine::take_completion(engine, *op, completion);
    return true;
  };
  // With no pass for one that is complete, a loop of sends and waits can still be batched.
  if (const Driver::Turn turn(*driver_); turn.status() != Status::forked && ready()) {
    return completion;
  }
  const Status status = driver_->wait_until(ready, timeout);
  if (status != Status::ok) completion.status = status;
  return completion;
}

}  // namespace polyrail
