// Puts frames on links: numbers them, retains them, and lets acknowledgements and credit ride.
#pragma once

#include "base/bytes.h"
#include "engine/engine.h"
#include "engine/guard.h"
#include "engine/primary.h"

namespace polyrail::engine {

// An acknowledgement waits this long for another frame to ride on, unless much is owed.
inline constexpr Duration ack_delay = std::chrono::milliseconds(10);
inline constexpr std::size_t ack_after_bytes = std::size_t{128} << 10U;

// More than a peer within its limits can make us owe.
inline constexpr std::size_t max_control = std::size_t{4} * wire::max_unanswered;

// Frames after a retained one are retained too, so that what is kept has no gaps.
inline bool must_retain(const Channel& channel) noexcept {
  return !channel.lossless || !channel.retention.empty();
}

// Room for a numbered frame, or null if it has to wait. The channel has a primary link.
inline std::byte* begin_frame(Channel& channel, std::size_t length) {
  if (must_retain(channel) &&
      (channel.retention.resending() || !channel.retention.has_room(length))) {
    return nullptr;
  }
  return channel.primary->reserve(length);
}

[[gnu::always_inline]] inline void store_header(std::byte* frame, Channel& channel, wire::Type type,
                                                std::uint8_t flags) noexcept {
  const std::uint64_t first = wire::first_word(type, flags, channel.next_out);
  const std::uint64_t second = wire::second_word(channel.next_in, channel.receive_credit.report());
  store(store(frame, first), second);
}

// Within a pass everything is held, and leaves together at its end.
inline void commit(Engine& engine, rail::Link& link, std::size_t length, bool more) {
  if (link.commit(length, more || engine.in_pass)) engine.holding = engine.deferred = true;
}

// The caller has written everything after the header.
inline void end_frame(Engine& engine, Channel& channel, Bytes frame, wire::Type type,
                      std::uint8_t flags, bool more) {
  if (must_retain(channel)) {
    store_header(frame.data(), channel, type, flags | wire::flag::retained);
    channel.retention.keep(channel.next_out, frame);
    channel.unacked_bytes = 0;
  } else {
    store_header(frame.data(), channel, type, flags);
  }
  ++channel.next_out;
  commit(engine, *channel.primary, frame.size(), more);
  if (channel.striping && !channel.lossless) count_frame(engine, channel, frame.size());
}

// False if the link is busy.
inline bool send_unnumbered(Engine& engine, Channel& channel, rail::Link& link, wire::Type type,
                            std::uint8_t flags = 0, ConstBytes body = {}) {
  const std::size_t length = sizeof(wire::Header) + body.size();
  std::byte* const frame = link.reserve(length);
  if (frame == nullptr) return false;
  store_header(frame, channel, type, flags);
  copy_bytes(frame + sizeof(wire::Header), body.data(), body.size());
  if (&link == channel.primary) channel.unacked_bytes = 0;
  commit(engine, link, length, false);
  return true;
}

// A control frame overtakes sends that wait, and needs no credit.
inline Control& queue_control(Engine& engine, Channel& channel, wire::Type type) {
  require(channel.control.size() < max_control, "it asks for answers that it does not read");
  engine.stir(channel);
  Control& control = channel.control.emplace(Control{.type = type});
  channel.queued_notes += type == wire::Type::note ? 1 : 0;
  return control;
}

// Queues one, with the key after it if there is one.
template <typename Body>
void notify(Engine& engine, Channel& channel, const Body& body, const wire::RailKey& key = {}) {
  static_assert(sizeof body + sizeof key <= sizeof Control::body);
  Control& control = queue_control(engine, channel, Body::type);
  store(store(control.body.data(), body), key);
  control.length = sizeof body + (key.kind != 0 ? sizeof key : 0);
}

}  // namespace polyrail::engine
