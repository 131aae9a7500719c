// What the calls that most small operations make have in common: post_send.h, post_receive.h and
// one_sided.h. The runtime and the simulation both enter by those.
//
// Each call is a chain of short functions, and each of those calls the next one last. With no more
// arguments than go in registers, and its flags as a constant, a function needs no stack.
#pragma once

#include "engine/core/confine.h"
#include "engine/progress.h"

namespace polyrail::engine {

template <typename Result>
Result failure(Status status) noexcept {
  if constexpr (std::is_same_v<Result, Status>) {
    return status;
  } else {
    return {.status = status};
  }
}

template <typename Result>
Result success(std::uint64_t id) noexcept {
  if constexpr (std::is_same_v<Result, Status>) {
    return Status::ok;
  } else {
    return {.id = id, .status = Status::ok};
  }
}

// The calls take a Caller, which has these members:
//   engine()        gives the engine.
//   progress()      makes one pass.
//   finish(result)  ends the call, and gives the result back.

// This is the Caller for an engine that has no runtime round it.
struct DirectCaller {
  Engine* driven;

  [[nodiscard]] Engine& engine() const noexcept { return *driven; }
  void progress() const noexcept { engine::progress(*driven, 1); }
  template <typename Result>
  [[nodiscard]] Result finish(Result result) const noexcept {
    return result;
  }
};

}  // namespace polyrail::engine
