// What the data-path calls of an endpoint have in common.
#pragma once

#include <polyrail/endpoint.h>

#include <algorithm>
#include <new>

#include "engine/bulk/gpu_waiting.h"
#include "engine/caller.h"
#include "runtime/worker.h"

namespace polyrail::runtime {

using engine::failure;
using engine::unconst;

// Runs a data-path call under a guard, and sends what it has queued.
template <typename Call>
auto with_guard(Worker& worker, Call call) noexcept {
  using Result = decltype(call(worker.engine));
  const Worker::Guard guard(worker);
  if (guard.status() != Status::ok) [[unlikely]]
    return failure<Result>(guard.status());
  try {
    const Result result = call(worker.engine);
    engine::settle(worker.engine);
    if (engine::is_gpu_pass_due(worker.engine)) [[unlikely]] {
      worker.progress(1);
      worker.engine.deferred |= worker.engine.attention;  // the caller may never poll
    }
    return result;
  } catch (const std::bad_alloc&) {
    return failure<Result>(Status::out_of_resources);
  }
}

// This is a Caller for engine/caller.h. Its thread has entered by a gate, or else holds a Guard.
template <bool ByGate>
struct Caller {
  Worker* worker;

  [[nodiscard]] engine::Engine& engine() const noexcept { return worker->engine; }
  void progress() const noexcept { worker->progress(1); }
  template <typename Result>
  [[gnu::always_inline]] [[nodiscard]] Result finish(Result result) const noexcept {
    return ByGate ? worker->leave_gate(result) : result;
  }
};
using AtGate = Caller<true>;
using Guarded = Caller<false>;

inline bool is_valid(ConstBytes buffer) noexcept {
  return (buffer.data() != nullptr || buffer.empty()) && buffer.size() <= PTRDIFF_MAX;
}

template <typename Part>
bool is_valid(std::span<const Part> parts) noexcept {
  if (parts.size() > max_parts) return false;
  std::size_t total = 0;
  return std::ranges::all_of(parts, [&](ConstBytes part) {
    return is_valid(part) && (total += part.size()) <= PTRDIFF_MAX;
  });
}

}  // namespace polyrail::runtime
