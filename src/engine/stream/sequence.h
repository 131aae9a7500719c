// Takes numbered frames in order, once each, and acknowledges them. Sends again what was lost.
#pragma once

#include <optional>

#include "engine/stream/transmit.h"

namespace polyrail::engine {

// An acknowledgement waits this long for another frame to ride on, unless much is owed.
inline constexpr Duration ack_delay = std::chrono::milliseconds(10);
inline constexpr std::size_t ack_after_bytes = std::size_t{128} << 10U;

// Takes the credit and the acknowledgement that ride on every header.
[[gnu::always_inline]] inline void take_header(Channel& channel,
                                               const wire::Header& header) noexcept {
  channel.stream.send_credit.restore(header.credit);
  channel.stream.retention.acknowledge(header.ack);
}

// Whether an acknowledgement is planned already, and so many more bytes can wait for it.
inline bool can_wait_for_ack(const Channel& channel, std::size_t bytes) noexcept {
  return channel.stream.unacked_bytes + bytes < channel.stream.unacked_limit;
}
inline void count_unacked(Channel& channel, std::size_t bytes) noexcept {
  channel.stream.unacked_bytes += bytes;
}
// Counts bytes that have to be acknowledged, and plans that.
void owe_ack(Engine& engine, Channel& channel, std::size_t bytes);

// Keeps a frame that has overtaken others, and drops one that is a repeat.
void hold_early_frame(Channel& channel, std::uint32_t sequence, ConstBytes frame,
                      rail::Traffic& traffic);

// Counts the next frame in the sequence. A message with no header always is that.
inline void advance_sequence(Channel& channel) noexcept { ++channel.stream.next_in; }

// Whether this numbered frame is the next, which the caller then has to take.
inline bool is_next_frame(Engine& engine, Channel& channel, const wire::Header& header,
                          ConstBytes frame, rail::Traffic& traffic) {
  if ((header.flags & wire::flag::retained) != 0) owe_ack(engine, channel, frame.size());
  if (header.sequence != channel.stream.next_in) [[unlikely]] {
    hold_early_frame(channel, header.sequence, frame, traffic);
    return false;
  }
  advance_sequence(channel);
  return true;
}

// Whether the frame is a retained message that is the next, with no frame held behind it, and whose
// acknowledgement is planned. It acknowledges all or none of our frames.
[[gnu::always_inline]] inline bool is_next_message(const Channel& channel,
                                                   const wire::Header& header,
                                                   std::size_t frame_bytes) noexcept {
  return header.type == wire::Type::eager && (header.flags & wire::flag::retained) != 0 &&
         header.sequence == channel.stream.next_in && channel.stream.early.empty() &&
         can_wait_for_ack(channel, frame_bytes) &&
         channel.stream.retention.is_all_or_none(header.ack);
}

// Gives the held frame that has become the next, if there is one.
std::optional<EarlyFrame> take_early_frame(Engine& engine, Channel& channel);

// Makes an acknowledgement due once it has waited long enough for a frame to ride on.
void check_ack_timer(Engine& engine, Channel& channel);
// These two return whether a frame left.
bool send_ack(Engine& engine, Channel& channel);
bool resend_frame(Engine& engine, Channel& channel);

// Whether the frame's operation has counted as done. One that awaits a FIN is still an op.
[[nodiscard]] bool was_promised(wire::Type type, std::uint8_t flags) noexcept;
// How many messages and notifications, which have counted as sent, the peer has not acknowledged.
// Those that await a FIN are counted as ops.
std::uint64_t count_unacknowledged(const Channel& channel) noexcept;

}  // namespace polyrail::engine
