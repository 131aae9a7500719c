// What the data-path calls of an endpoint have in common.
#pragma once

#include <polyrail/endpoint.h>

#include <algorithm>
#include <new>

#include "runtime/driver.h"

namespace polyrail::runtime {

template <typename Result>
Result failure(Status status) noexcept {
  if constexpr (std::is_same_v<Result, Status>) {
    return status;
  } else {
    return {.status = status};
  }
}

// Runs a data-path call in a turn, and sends what it has queued.
template <typename Call>
auto in_turn(Driver& driver, Call call) noexcept {
  using Result = decltype(call(driver.engine));
  const Driver::Turn turn(driver);
  if (turn.status() != Status::ok) [[unlikely]]
    return failure<Result>(turn.status());
  try {
    const Result result = call(driver.engine);
    driver.engine.settle();
    return result;
  } catch (const std::bad_alloc&) {
    return failure<Result>(Status::out_of_resources);
  }
}

// The engine keeps one kind of buffer, and never writes to one that it sends from.
inline Bytes unconst(ConstBytes buffer) noexcept {
  return {const_cast<std::byte*>(buffer.data()), buffer.size()};  // NOLINT(*-const-cast)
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
