// Control frames with a tail of any length. What one frame cannot hold goes ahead of it in parts.
#pragma once

#include <vector>

#include "engine/transmit.h"
#include "wire/one_sided.h"

namespace polyrail::engine {

// More than a peer within its limits can make us hold for it.
inline constexpr std::size_t max_owed_bytes = 4 * wire::max_open_weight;

// The longest body that needs no parts, on whichever link it is sent again.
inline std::size_t longest_body(const Channel& channel) noexcept { return channel.eager_limit; }

// Sends it at once if it can, and else queues it. `fill` writes the tail.
template <typename Head, typename Fill>
void post_frame(Engine& engine, Channel& channel, const Head& head, std::size_t tail_bytes,
                Fill fill) {
  const std::size_t body_bytes = sizeof head + tail_bytes;
  if (channel.primary != nullptr && channel.control.empty() &&
      body_bytes <= longest_body(channel)) {
    const std::size_t length = sizeof(wire::Header) + body_bytes;
    if (std::byte* const frame = begin_frame(channel, length)) {
      fill(store(frame + sizeof(wire::Header), head));
      end_frame(engine, channel, {frame, length}, Head::type, 0, false);
      return;
    }
  }
  require(channel.control_bytes <= max_owed_bytes, "it asks for answers that it does not read");
  std::vector<std::byte> body(body_bytes);
  fill(store(body.data(), head));
  queue_control(engine, channel, Head::type).long_body = std::move(body);
  channel.control_bytes += body_bytes;
}

template <typename Head>
void post_frame(Engine& engine, Channel& channel, const Head& head) {
  post_frame(engine, channel, head, 0, [](std::byte*) {});
}

}  // namespace polyrail::engine
