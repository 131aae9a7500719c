// The calls that write, read or update one stretch of a peer's region from host memory. The runtime
// and the fuzzer both enter here.
#pragma once

#include "engine/caller.h"
#include "engine/rma/at_once.h"
#include "engine/rma/short_request.h"

namespace polyrail::engine {

// Gives the work an RmaOp, which starts in its turn. This is also the way in for GPU memory.
template <typename Work>
[[gnu::noinline, gnu::flatten]] Request post_in_turn(Engine& engine, Remote remote,
                                                     std::uint64_t at, Work work,
                                                     const TransferOptions& options,
                                                     const device::Use& use = {}) noexcept {
  Request request;
  const auto queue = [&] {
    auto rma = engine.ops.make_rma();
    rma->verb = Work::verb;
    rma->there.start = at;
    rma->there.piece_bytes = work.bytes();
    work.describe(*rma);
    request = post_rma(engine, remote, std::move(rma), options, use);
  };
  attempt(queue, [&](Status status, const char*) { request = {.status = status}; });
  settle(engine);
  return request;
}

template <typename Caller, typename Work>
[[gnu::noinline, gnu::flatten]] Request request_or_queue(Caller caller, Work work, Remote remote,
                                                         std::uint64_t at,
                                                         const TransferOptions& options) noexcept {
  Engine& engine = caller.engine();
  const std::uint64_t id =
      request_at_once(engine, *engine.rma.imports.find(remote), at, work, options);
  if (id == 0) [[unlikely]]
    return caller.finish(post_in_turn(engine, remote, at, work, options));
  settle(engine);
  return caller.finish(success<Request>(id));
}

template <typename Caller, typename Work>
[[gnu::noinline]] Request run_or_queue(Caller caller, Work work, Remote remote, std::uint64_t at,
                                       const TransferOptions& options) noexcept {
  Engine& engine = caller.engine();
  Import* const import = engine.rma.imports.find(remote);
  const bool notifies = options.notify.has_value();
  if (import != nullptr && !notifies && import->requested.has(Work::verb, work.bytes()))
    return request_or_queue(caller, work, remote, at, options);
  if (import == nullptr || work.bytes() - 1 >= smallest_shared - 1 ||
      !turn_to_part(engine, *import, at) ||
      !run_at_once(engine, *import, at, work, options.fence, notifies)) {
    return caller.finish(post_in_turn(engine, remote, at, work, options));
  }
  const Request request = complete_at_once(engine, *import, work, options, notifies);
  settle(engine);
  return caller.finish(request);
}

// Both cases run the same code. In the first, the compiler knows enough to drop all of its calls.
// `brief` is the same work as `work`, perhaps with more of it known.
template <typename Caller, typename Brief, typename Work>
[[gnu::always_inline]] inline Request post_work(Caller caller, Brief brief, Work work,
                                                Remote remote, std::uint64_t at,
                                                const TransferOptions& options) noexcept {
  Engine& engine = caller.engine();
  if (brief.bytes() - 1 < short_copy_bytes && !options.notify && !options.fence) [[likely]] {
    const Import* const import = engine.rma.imports.find(remote);
    if (import != nullptr && run_at_once(engine, *import, at, brief, false, false)) [[likely]]
      return caller.finish(complete_at_once(engine, *import, brief, options, false));
  }
  return run_or_queue(caller, work, remote, at, options);
}

template <wire::Verb Verb, typename Caller>
[[gnu::always_inline]] inline Request post_copy(Caller caller, Bytes local, Remote remote,
                                                std::uint64_t at,
                                                const TransferOptions& options) noexcept {
  const CopyWork<Verb> work{local};
  return post_work(caller, work, work, remote, at, options);
}

inline bool adds_to_one_word(const Atomic& atomic) noexcept {
  return atomic.op == AtomicOp::add && atomic.operands.size() == sizeof(std::uint64_t) &&
         (atomic.type == AtomicType::int64 || atomic.type == AtomicType::uint64);
}

// The Atomic is valid, and adds_to_one_word() holds for it.
template <typename Caller>
[[gnu::always_inline]] inline Request post_addition(Caller caller, const Atomic& atomic,
                                                    Remote remote, std::uint64_t at,
                                                    const TransferOptions& options) noexcept {
  return post_work(caller, AtomicWork<true>{&atomic}, AtomicWork<false>{&atomic}, remote, at,
                   options);
}

}  // namespace polyrail::engine
