// What the data-path calls of an endpoint have in common.
#pragma once

#include <polyrail/endpoint.h>

#include <algorithm>
#include <new>

#include "engine/messages.h"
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
    return result;
  } catch (const std::bad_alloc&) {
    return failure<Result>(Status::out_of_resources);
  }
}

// The same for the calls that count instructions. `Call` throws nothing, sends what it queues, and
// gets its arguments in registers. It is compiled once behind the owner's gate, and once for any
// turn.
template <auto Call, typename... Arguments>
[[gnu::noinline]] auto with_any_guard(Worker& worker, Arguments... arguments) noexcept {
  const Worker::Guard guard(worker);
  if (guard.status() != Status::ok) [[unlikely]]
    return failure<decltype(Call(worker, arguments...))>(guard.status());
  return Call(worker, arguments...);
}

template <auto Call, typename... Arguments>
[[gnu::always_inline]] inline auto with_quick_guard(Worker& worker,
                                                    Arguments... arguments) noexcept {
  if (!worker.enter_gate()) [[unlikely]]
    return with_any_guard<Call>(worker, arguments...);
  return worker.leave_gate(Call(worker, arguments...));
}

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
