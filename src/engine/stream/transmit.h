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

// Counts payload that went by the primary link, which the channel has or has had.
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

// Gives a frame to a link. False if that is busy. Within a pass everything is held, and leaves
// together at its end.
[[gnu::always_inline]] inline bool send_frame(Engine& engine, rail::Link& link, ConstBytes frame,
                                              bool more) {
  const rail::Sent sent = link.send(frame, more || engine.in_progress);
  if (sent == rail::Sent::left) [[likely]]
    return true;
  if (sent == rail::Sent::busy) return false;
  engine.request_flush();
  engine.deferred = true;
  return true;
}

// Has the frame that was retained last leave as a repeat would, ahead of all later frames.
void defer_last_frame(Engine& engine, Channel& channel, std::size_t length) noexcept;

// Sends the frame that begin_frame() gave. The caller has written everything after the header.
// `retained` is must_retain(), which a caller that has asked already need not ask again.
[[gnu::always_inline]] inline void end_frame(Engine& engine, Channel& channel, Bytes frame,
                                             wire::Type type, std::uint8_t flags, bool more,
                                             bool retained) noexcept {
  StreamChannel& stream = channel.stream;
  assert(retained == must_retain(channel));
  const std::uint32_t sequence = stream.next_out++;
  // A Header would be built on the stack first.
  std::byte* const at = store(
      frame.data(), wire::header_start(type, retained ? flags | wire::flag::retained : flags));
  store(store(store(at, sequence), stream.next_in), stream.receive_credit.report());
  if (retained) stream.retention.keep(sequence, frame.size());
  stream.unacked_bytes = 0;
  bool sent = false;
  try {
    sent = send_frame(engine, *stream.primary, frame, more);
  } catch (const std::bad_alloc&) {
    sent = false;  // only a link that has to copy the frame needs memory for it
  }
  assert(sent || retained);
  if (!sent) [[unlikely]]
    defer_last_frame(engine, channel, frame.size());
  if (stream.needs_watch) [[unlikely]]
    watch_frame(engine, channel, frame.size());
}
inline void end_frame(Engine& engine, Channel& channel, Bytes frame, wire::Type type,
                      std::uint8_t flags, bool more) noexcept {
  end_frame(engine, channel, frame, type, flags, more, must_retain(channel));
}

// Where a caller knows that a message will be written. Each outlet but `any` is for a message of
// up to short_copy_bytes, and makes no call before the message is written.
enum class Outlet : std::uint8_t { any, one_line, two_lines, retained };

constexpr bool is_ring(Outlet outlet) {
  return outlet == Outlet::one_line || outlet == Outlet::two_lines;
}

template <Outlet Known>
[[gnu::always_inline]] inline bool is_open(const Channel& channel) noexcept {
  const StreamChannel& stream = channel.stream;
  if constexpr (is_ring(Known)) {
    if (stream.rings == nullptr) __builtin_unreachable();
    return stream.retention.empty() && stream.rings->writer.has_two_lines();
  }
  return Known == Outlet::any ||
         (stream.retains && stream.retention.has_room(wire::max_eager_overhead + short_copy_bytes));
}

// Gives the place where send_message() will have the next message written, if that has at most this
// length. Gives null if such a message would have to wait.
inline std::byte* reserve_message(Channel& channel, std::size_t length) {
  StreamChannel& stream = channel.stream;
  if (stream.rings != nullptr && stream.retention.empty()) return stream.rings->reserve(length);
  std::byte* const frame =
      stream.primary != nullptr ? begin_frame(channel, sizeof(wire::Header) + length) : nullptr;
  return frame != nullptr ? frame + sizeof(wire::Header) : nullptr;
}

// Sends an eager message, whose `length` bytes `fill` writes. False if it has to wait. is_open()
// must hold for the outlet.
//
// A ring keeps order and loses nothing, so there a message goes without a header, unless it follows
// frames that are still retained. That leaves 48 bytes for payload in the ring's first line.
template <Outlet Known, typename Fill>
[[gnu::always_inline]] inline bool send_message(Engine& engine, Channel& channel,
                                                std::uint8_t flags, std::size_t length, bool more,
                                                Fill fill) {
  StreamChannel& stream = channel.stream;
  if (rail::Rings* const rings = stream.rings;
      Known == Outlet::any ? rings != nullptr && stream.retention.empty() : is_ring(Known)) {
    std::byte* const body =
        is_ring(Known) ? rings->writer.take_room(length) : rings->reserve(length);
    if (body == nullptr) [[unlikely]]
      return false;
    fill(body);
    ++stream.next_out;
    rings->send_message(body, flags, length);
    return true;
  }
  const bool retained = Known == Outlet::retained || must_retain(channel);
  const std::size_t whole = sizeof(wire::Header) + length;
  std::byte* const frame = Known == Outlet::retained   ? stream.retention.room()
                           : stream.primary != nullptr ? begin_frame(channel, whole)
                                                       : nullptr;
  if (frame == nullptr) [[unlikely]]
    return false;
  fill(frame + sizeof(wire::Header));
  end_frame(engine, channel, {frame, whole}, wire::Type::eager, flags, more, retained);
  return true;
}

// Has the channel tell its peer what it has received, and of its free credit, in its next turn.
inline void request_ack(Engine& engine, Channel& channel) noexcept {
  channel.stream.ack_due = true;
  engine.schedule(channel);
}

// Sends a frame that is neither numbered nor retained. Both return false if the link is busy.
bool send_with_header(Engine& engine, rail::Link& link, const wire::Header& header,
                      ConstBytes body);
// This one fills in the acknowledgement and the credit.
bool send_unnumbered(Engine& engine, Channel& channel, rail::Link& link, wire::Type type,
                     std::uint8_t flags = 0, ConstBytes body = {});

}  // namespace polyrail::engine
