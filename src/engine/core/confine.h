// Confines a peer's impossible frame, or a failed allocation, to that peer.
#pragma once

#include <new>

#include "base/bytes.h"
#include "engine/core/engine.h"
#include "engine/core/upcalls.h"

namespace polyrail::engine {

struct Violation {
  const char* what;
};

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_violation(const char* what) {
  throw Violation{what};  // NOLINT(*-exception-baseclass): private
}

[[gnu::always_inline]] inline void require(bool holds, const char* otherwise) {
  if (!holds) [[unlikely]]
    throw_violation(otherwise);
}

// The start of a frame's body.
template <typename Body>
Body read_body(ConstBytes body) {
  require(body.size() >= sizeof(Body), "it sent a frame that is too short for its type");
  return load<Body>(body.data());
}

// Runs `work`; if that throws, gives `fail` a status and a reason.
template <typename Work, typename Fail>
[[gnu::always_inline]] inline void attempt(Work work, Fail fail) noexcept {
  try {
    work();
  } catch (const Violation& violation) {
    fail(Status::protocol_error, violation.what);
  } catch (const std::bad_alloc&) {
    fail(Status::out_of_resources, "this process ran out of memory");
  }
}

template <typename Work>
void confined(Engine& engine, Channel& channel, Work work) noexcept {
  attempt(work, [&](Status status, const char* why) { end_channel(engine, channel, status, why); });
}

}  // namespace polyrail::engine
