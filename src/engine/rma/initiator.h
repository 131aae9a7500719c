// The application's one-sided operations, from their posting until they start, in order.
#pragma once

#include <memory>

#include "engine/core/engine.h"
#include "engine/core/protocol.h"
#include "engine/rma/completion.h"
#include "engine/rma/notifications.h"

namespace polyrail::engine {

// A peer may have so many unfinished operations. Past this, posting gives `busy`.
inline constexpr std::size_t max_rma_ops = std::size_t{1} << 16U;

// Makes the RMA op's own side a plain buffer, whose first byte layouts know as `start`.
inline void use_buffer(RmaOp& rma, ConstBytes buffer, std::uint64_t start = 0) noexcept {
  rma.buffer = {
      .start = start, .length = buffer.size(), .address = memory::address_of(buffer.data())};
  rma.space = {&rma.buffer, buffer.empty() ? 0U : 1U};
}

extern const Protocol initiator_protocol;

// Numbers an operation among those to its peer, and gives it a spare op, which is in no list yet.
[[gnu::always_inline]] inline Op& admit_rma(Engine& engine, Channel& channel, Operation operation,
                                            std::unique_ptr<RmaOp> rma, std::size_t bytes,
                                            const TransferOptions& options) noexcept {
  RmaChannel& state = channel.rma;
  state.ends_in_flush = operation == Operation::flush;
  rma->flushes = state.flushes;
  state.flushes += operation == Operation::flush ? 1 : 0;
  rma->serial = ++channel.record->untold->rma_ops;
  rma->counter = options.counter;
  ++state.unfinished;
  Op& op = engine.ops.acquire_spare();
  describe_rma(op, channel.peer, operation, bytes, options);
  op.take_rma(std::move(rma));
  op.protocol = &initiator_protocol;
  op.priority = options.priority;
  op.channel = &channel;
  return op;
}

// Each of the three calls that post may leave work for settle(). A transfer may also start, and
// even end, within its call.

// The RMA op has its verb, both layouts and its own side's memory.
Request post_rma(Engine& engine, Remote remote, std::unique_ptr<RmaOp> rma,
                 const TransferOptions& options, const device::Use& use = {});
// Only an operation on GPU memory may borrow its lists of pages. This copies them, if they are
// still needed.
void end_borrowing(Engine& engine, Request request) noexcept;
Request post_notification(Engine& engine, Peer to, std::uint64_t value,
                          const TransferOptions& options, const device::Use& use = {});
Request post_flush(Engine& engine, Peer peer, void* context);

// Whether an operation that has none pending before it must wait all the same.
[[gnu::always_inline]] inline bool is_held_back(const Channel& channel, bool fence,
                                                bool notifies) noexcept {
  return (fence && !channel.rma.underway.empty()) ||
         (notifies && !has_room_for_notification(channel));
}

inline bool has_rma_to_start(const Channel& channel) noexcept {
  const Op* const oldest = channel.rma.underway.first();
  return !channel.rma.pending.empty() || (oldest != nullptr && oldest->state == State::trailing);
}

// Starts pending operations, and ends those that trail others. False if none could do either.
bool start_rma(Engine& engine, Channel& channel);

// A new channel takes over the failure that the peer's next flush has to report.
void open_rma(Channel& channel) noexcept;

// Whether either side has a one-sided operation that needs the channel.
inline bool has_rma(const Channel& channel) noexcept {
  const RmaChannel& state = channel.rma;
  return state.unfinished != 0 || !state.serving.empty() || !state.lookups.empty() ||
         !state.held.empty();
}

}  // namespace polyrail::engine
