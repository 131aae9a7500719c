// Control frames, which overtake sends that wait and need no credit. One may have a tail of any
// length: what a single frame cannot hold goes ahead of it in parts.
#pragma once

#include <vector>

#include "engine/core/confine.h"
#include "engine/stream/transmit.h"
#include "wire/one_sided.h"

namespace polyrail::engine {

// A peer within its limits cannot make us owe so many frames.
inline constexpr std::size_t max_control = std::size_t{4} * wire::max_unanswered;

inline Control& queue_control(Engine& engine, Channel& channel, wire::Type type) {
  require(channel.stream.control.size() < max_control, "it asks for answers that it does not read");
  engine.schedule(channel);
  Control& control = channel.stream.control.emplace(Control{.type = type});
  channel.stream.queued_notifications += type == wire::Type::notification ? 1 : 0;
  return control;
}

// A peer within its limits cannot make us hold so many bytes for it.
inline constexpr std::size_t max_owed_bytes = 4 * wire::max_open_weight;

// The longest body that needs no parts, on whichever link it is sent again.
inline std::size_t longest_body(const Channel& channel) noexcept {
  return channel.stream.eager_limit;
}

// Sends a frame, unless it has to wait. `fill` writes the tail.
template <typename Head, typename Fill>
bool try_frame(Engine& engine, Channel& channel, const Head& head, std::size_t tail_bytes,
               Fill fill, bool more) {
  const std::size_t length = sizeof(wire::Header) + sizeof head + tail_bytes;
  if (channel.stream.primary == nullptr || !channel.stream.control.empty() ||
      sizeof head + tail_bytes > longest_body(channel)) {
    return false;
  }
  std::byte* const frame = begin_frame(channel, length);
  if (frame == nullptr) return false;
  fill(store(frame + sizeof(wire::Header), head));
  end_frame(engine, channel, {frame, length}, Head::type, 0, more);
  return true;
}

// Sends a short frame, with the key after it if there is one. On a network it waits for the
// channel's turn, and shares a packet with whatever else leaves then.
template <typename Body>
void notify(Engine& engine, Channel& channel, const Body& body, const wire::RailKey& key = {}) {
  static_assert(sizeof body + sizeof key <= sizeof Control::body);
  const std::size_t key_bytes = key.kind != 0 ? sizeof key : 0;
  const auto add_key = [&](std::byte* to) {
    if (key_bytes != 0) store(to, key);
  };
  // A channel that is leaving needs that turn, to see whether it is done.
  if (channel.stream.lossless && channel.leaving == Leaving::no &&
      try_frame(engine, channel, body, key_bytes, add_key, false)) {
    return;
  }
  Control& control = queue_control(engine, channel, Body::type);
  add_key(store(control.body.data(), body));
  control.length = static_cast<std::uint8_t>(sizeof body + key_bytes);
}

// Sends a frame at once if it can, and else queues it. `fill` writes the tail.
template <typename Head, typename Fill>
void post_frame(Engine& engine, Channel& channel, const Head& head, std::size_t tail_bytes,
                Fill fill, bool more = false) {
  if (try_frame(engine, channel, head, tail_bytes, fill, more)) return;
  const std::size_t body_bytes = sizeof head + tail_bytes;
  require(channel.stream.control_bytes <= max_owed_bytes,
          "it asks for answers that it does not read");
  std::vector<std::byte> body(body_bytes);
  fill(store(body.data(), head));
  queue_control(engine, channel, Head::type).long_body = std::move(body);
  channel.stream.control_bytes += body_bytes;
}

template <typename Head>
void post_frame(Engine& engine, Channel& channel, const Head& head, bool more = false) {
  post_frame(engine, channel, head, 0, [](std::byte*) {}, more);
}

// Sends the first queued frame, or its next part. False if there is none, or it has to wait.
bool send_control(Engine& engine, Channel& channel, bool more = false);

}  // namespace polyrail::engine
