// A task follows one operation of the library. That operation's context is the task's address.
#pragma once

#include <polyrail/operation.h>

#include <cstdint>

#include "base/list.h"

namespace polyrail::ucp {

// What the library gives for a call that posts. "Request" is UCP's word for the caller's handle.
using Posting = polyrail::Request;

inline bool is_done(Posting posting) noexcept { return posting && posting.id == 0; }

struct Deferred;

struct Task : Hook<Deferred> {
  // The caller's callbacks may make progress, which overwrites the completion. So a handler reads
  // it first.
  using Handler = void (*)(Task&, const Completion&) noexcept;

  explicit Task(Handler handler) noexcept : on_end(handler) {}

  Handler on_end;
  std::uint64_t id = 0;         // 0 unless the library has taken the operation
  Status verdict = Status::ok;  // what a deferred task ends with
  bool withdrawn = false;       // it has been cancelled, and is not to be posted any more
};

}  // namespace polyrail::ucp
