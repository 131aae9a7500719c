// The calls that write, read or update one stretch of a peer's region from host memory. The runtime
// and the fuzzer both enter here.
//
// As in messages.h, whatever is unusual is the last thing that each does, in a function of its own.
#pragma once

#include "engine/progress.h"
#include "engine/rma/at_once.h"

namespace polyrail::engine {

// Gives the work an RmaOp, which starts in its turn. This is also the way in for GPU memory.
template <typename Work>
[[gnu::noinline]] Request post_in_turn(Engine& engine, Remote remote, std::uint64_t at, Work work,
                                       const TransferOptions& options,
                                       const device::Use& use = {}) noexcept {
  Request request;
  const auto queue = [&] {
    auto rma = std::make_unique<RmaOp>();
    rma->verb = Work::verb;
    rma->there = memory::Layout::stretch(at, work.bytes());
    work.describe(*rma);
    request = post_rma(engine, remote, std::move(rma), options, use);
  };
  attempt(queue, [&](Status status, const char*) { request = {.status = status}; });
  settle(engine);
  return request;
}

template <typename Work>
[[gnu::noinline]] Request post_out_of_line(Engine& engine, Remote remote, std::uint64_t at,
                                           Work work, const TransferOptions& options) noexcept {
  Import* const import = engine.rma.imports.find(remote);
  const bool notifies = options.notify.has_value();
  if (import == nullptr || work.bytes() - 1 >= smallest_shared - 1 ||
      !turn_to_part(engine, *import, at) ||
      !run_at_once(engine, *import, at, work, options.fence, notifies)) {
    return post_in_turn(engine, remote, at, work, options);
  }
  const Request request = complete_at_once(engine, *import, work, options, notifies);
  settle(engine);
  return request;
}

// Runs the same code as post_out_of_line(). For `brief`, which is the same work as `work`, the
// compiler knows enough to drop all of its calls.
template <typename Brief, typename Work>
[[gnu::always_inline]] inline Request post_brief(Engine& engine, Remote remote, std::uint64_t at,
                                                 Brief brief, Work work,
                                                 const TransferOptions& options) noexcept {
  const Import* const import = engine.rma.imports.find(remote);
  if (import != nullptr && brief.bytes() - 1 < short_copy_bytes && !options.notify &&
      !options.fence && run_at_once(engine, *import, at, brief, false, false)) [[likely]] {
    return complete_at_once(engine, *import, brief, options, false);
  }
  return post_out_of_line(engine, remote, at, work, options);
}

template <wire::Verb Verb>
[[gnu::always_inline]] inline Request post_copy(Engine& engine, Remote remote, std::uint64_t at,
                                                Bytes local,
                                                const TransferOptions& options) noexcept {
  const CopyWork<Verb> work{local};
  return post_brief(engine, remote, at, work, work, options);
}

inline bool adds_to_one_word(const Atomic& atomic) noexcept {
  return atomic.op == AtomicOp::add && atomic.operands.size() == sizeof(std::uint64_t) &&
         (atomic.type == AtomicType::int64 || atomic.type == AtomicType::uint64);
}

// The Atomic is valid, and `OneWord` is what adds_to_one_word() says of it.
template <bool OneWord>
[[gnu::always_inline]] inline Request post_atomic(Engine& engine, Remote remote, std::uint64_t at,
                                                  const Atomic& atomic,
                                                  const TransferOptions& options) noexcept {
  const AtomicWork<false> work{&atomic};
  if (!OneWord) return post_out_of_line(engine, remote, at, work, options);
  return post_brief(engine, remote, at, AtomicWork<true>{&atomic}, work, options);
}

}  // namespace polyrail::engine
