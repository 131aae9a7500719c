// Puts frames on links: numbers them, retains them, and lets acknowledgements and credit ride.
#pragma once

#include "base/bytes.h"
#include "engine/core/engine.h"
#include "engine/stream/primary.h"

namespace polyrail::engine {

// Frames after a retained one are retained too, so that what is kept has no gaps.
inline bool must_retain(const Channel& channel) noexcept {
  return !channel.stream.lossless || !channel.stream.retention.empty();
}

// Payload that went by the primary link, which the channel has or has had.
[[gnu::always_inline]] inline void count_sent(Channel& channel, std::uint64_t bytes) noexcept {
  channel.stream.traffic->sent += bytes;
  channel.bytes_sent += bytes;
}

[[gnu::always_inline]] inline void count_received(Channel& channel, std::uint64_t bytes) noexcept {
  channel.stream.traffic->received += bytes;
  channel.bytes_received += bytes;
}

// Gives room for a numbered frame, or null if it has to wait. The channel has a primary link. A
// frame that has to be retained is made in the place where it is kept.
[[gnu::always_inline]] inline std::byte* begin_frame(Channel& channel, std::size_t length) {
  StreamChannel& stream = channel.stream;
  assert(stream.primary != nullptr);
  return must_retain(channel) ? stream.retention.reserve(length) : stream.primary->reserve(length);
}

[[gnu::always_inline]] inline void store_header(std::byte* frame, Channel& channel, wire::Type type,
                                                std::uint8_t flags) noexcept {
  const std::uint64_t first = wire::first_word(type, flags, channel.stream.next_out);
  const std::uint64_t second =
      wire::second_word(channel.stream.next_in, channel.stream.receive_credit.report());
  store(store(frame, first), second);
}

// Within a pass everything is held, and leaves together at its end.
inline void commit(Engine& engine, rail::Link& link, std::size_t length, bool more) {
  if (!link.commit(length, more || engine.in_progress)) return;
  engine.request_flush();
  engine.deferred = true;
}

// Copies a whole frame to the link. False if the link is busy.
inline bool copy_to_link(Engine& engine, rail::Link& link, ConstBytes frame, bool more) {
  std::byte* const room = link.reserve(frame.size());
  if (room == nullptr) return false;
  copy_bytes(room, frame.data(), frame.size());
  commit(engine, link, frame.size(), more);
  return true;
}

// Gives the frame that was retained last to the primary link. If that cannot take it now, it leaves
// as a repeat would, and holds all later frames back until then.
void send_retained(Engine& engine, Channel& channel, ConstBytes frame, bool more) noexcept;

// Sends the frame that begin_frame() gave. The caller has written everything after the header.
[[gnu::always_inline]] inline void end_frame(Engine& engine, Channel& channel, Bytes frame,
                                             wire::Type type, std::uint8_t flags, bool more) {
  StreamChannel& stream = channel.stream;
  if (!must_retain(channel)) {
    store_header(frame.data(), channel, type, flags);
    ++stream.next_out;
    return commit(engine, *stream.primary, frame.size(), more);
  }
  store_header(frame.data(), channel, type, flags | wire::flag::retained);
  stream.retention.keep(stream.next_out++, frame.size());
  stream.unacked_bytes = 0;
  send_retained(engine, channel, frame, more);
}

// Whether send_message() would put so many bytes in one line of a ring, with no call.
inline bool takes_one_line(const Channel& channel, std::size_t length) noexcept {
  const rail::Rings* const rings = channel.stream.rings;
  return length <= rail::short_frame_bytes && rings != nullptr &&
         channel.stream.retention.empty() && rings->writer.has_line();
}

// Sends an eager message, whose `length` bytes `fill` writes. False if it has to wait.
//
// A ring keeps order and loses nothing, so there a message goes without a header, unless it follows
// frames that are still retained. That leaves 48 bytes for payload in the ring's first line.
template <typename Fill>
[[gnu::always_inline]] inline bool send_message(Engine& engine, Channel& channel,
                                                std::uint8_t flags, std::size_t length, bool more,
                                                Fill fill) {
  StreamChannel& stream = channel.stream;
  if (rail::Rings* const rings = stream.rings; rings != nullptr && stream.retention.empty()) {
    std::byte* const body = rings->reserve(length);
    if (body == nullptr) [[unlikely]]
      return false;
    fill(body);
    ++stream.next_out;
    rings->send_message(body, flags, length);
    return true;
  }
  const std::size_t whole = sizeof(wire::Header) + length;
  std::byte* const frame = stream.primary != nullptr ? begin_frame(channel, whole) : nullptr;
  if (frame == nullptr) [[unlikely]]
    return false;
  fill(frame + sizeof(wire::Header));
  end_frame(engine, channel, {frame, whole}, wire::Type::eager, flags, more);
  return true;
}

// Has the channel tell its peer what it has received, and of its free credit, in its next turn.
inline void request_ack(Engine& engine, Channel& channel) noexcept {
  channel.stream.ack_due = true;
  engine.schedule(channel);
}

// False if the link is busy.
inline bool send_unnumbered(Engine& engine, Channel& channel, rail::Link& link, wire::Type type,
                            std::uint8_t flags = 0, ConstBytes body = {}) {
  const std::size_t length = sizeof(wire::Header) + body.size();
  std::byte* const frame = link.reserve(length);
  if (frame == nullptr) return false;
  store_header(frame, channel, type, flags);
  copy_bytes(frame + sizeof(wire::Header), body.data(), body.size());
  if (&link == channel.stream.primary) channel.stream.unacked_bytes = 0;
  commit(engine, link, length, false);
  return true;
}

}  // namespace polyrail::engine
