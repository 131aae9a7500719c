// How the application's one-sided operations end: well, or early and only once they are quiet.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

constexpr Operation operation_of(wire::Verb verb) noexcept {
  if (verb == wire::Verb::atomic) return Operation::atomic;
  return verb == wire::Verb::write ? Operation::write : Operation::read;
}

// Fills in what the application sees of an operation.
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
  op.report = report_of(options);
}

// Release: a count follows the bytes that it announces.
inline void count_end(Counter* counter, Status status) noexcept {
  if (counter == nullptr) return;
  (status == Status::ok ? counter->succeeded : counter->failed)
      .fetch_add(1, std::memory_order_release);
}

// Completes an operation of which no byte can land any more.
void end_rma(Engine& engine, Op& op, Status status) noexcept;
// Stops the operation, and ends it with `status` once it is quiet. A target that has finished it
// may yet answer otherwise.
void abort_rma(Engine& engine, Op& op, Status status) noexcept;
// Gives ok if a completion is now due, or will be once the operation is quiet, and else too_late.
Status cancel_rma(Engine& engine, Op& op, bool force) noexcept;
// Completes a quiescing operation if no peer can touch its memory any more. True if it has.
bool end_rma_if_quiet(Engine& engine, Op& op) noexcept;

// Gives the time until which bytes of ours that have left could still change the peer's memory.
[[nodiscard]] Time writes_land_until(const Channel& channel) noexcept;

// Cancels a flush of all peers.
Status cancel_flush(Engine& engine, const Op& all);
// Ends the operations of a channel that is ending, and whose links are still open.
void end_all_rma(Engine& engine, Channel& channel, Status status) noexcept;

}  // namespace polyrail::engine
