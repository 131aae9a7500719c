// The application's one-sided operations, from their posting until they start, in order.
#pragma once

#include <memory>

#include "engine/core/engine.h"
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
