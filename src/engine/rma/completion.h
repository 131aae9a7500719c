// How the application's one-sided operations end: well, or early and only once they are quiet.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

constexpr Operation operation_of(wire::Verb verb) noexcept {
  if (verb == wire::Verb::atomic) return Operation::atomic;
  return verb == wire::Verb::write ? Operation::write : Operation::read;
}

// Fills in what the application sees of one.
[[gnu::always_inline]] inline void describe_rma(Op& op, Peer peer, Operation operation,
                                                std::size_t bytes,
                                                const TransferOptions& options) noexcept {
  assign(op.result, {.operation = operation,
                     .has_data = options.notify.has_value(),
                     .peer = peer,
                     .context = options.context,
                     .data = options.notify.value_or(0),
                     .bytes = bytes,
                     .message_bytes = bytes});
  op.report = options.silent ? Report::failure : Report::always;
}

// Release: a count follows the bytes that it announces.
inline void count_end(Counter* counter, Status status) noexcept {
  if (counter == nullptr) return;
  (status == Status::ok ? counter->succeeded : counter->failed)
      .fetch_add(1, std::memory_order_release);
}

// None of its bytes can land any more.
void end_rma(Engine& engine, Op& op, Status status) noexcept;
// Stops it, and ends it with `status` once it is quiet. A target that has finished it may yet
// answer otherwise.
void abort_rma(Engine& engine, Op& op, Status status) noexcept;
// ok if a completion is now due, or will be once it is quiet; else too_late.
Status cancel_rma(Engine& engine, Op& op, bool force) noexcept;
// For one that waits to be quiet. Returns whether it was.
bool end_rma_if_quiet(Engine& engine, Op& op) noexcept;

// Until when bytes of ours that have left could still change the peer's memory.
[[nodiscard]] Time writes_land_until(const Channel& channel) noexcept;

// Cancels a flush of all peers.
Status cancel_flush(Engine& engine, const Op& all);
// The channel is ending, and its links are still open.
void end_all_rma(Engine& engine, Channel& channel, Status status) noexcept;

}  // namespace polyrail::engine
