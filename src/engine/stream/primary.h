// Which link carries the numbered frames: the one that would deliver the next soonest. Their
// numbers put them back in order, so it may change between any two.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// How often the links of a busy channel are looked at, if it has several.
inline constexpr Duration brisk_check = std::chrono::milliseconds(10);

// Leaves the channel without a primary only if no link is up.
void choose_primary(const Engine& engine, Channel& channel) noexcept;
// The link has failed or fallen silent: sends again whichever frames it may have swallowed.
void take_frames_from(const Engine& engine, LinkState& link_state) noexcept;

// Has the links checked soon after a numbered frame, and times the primary with a probe if due.
void watch_frame(Engine& engine, Channel& channel, std::size_t length) noexcept;
// Calls watch_frame() for a channel that stripes, unless that would have nothing to do.
[[gnu::always_inline]] inline void count_frame(Engine& engine, Channel& channel,
                                               std::size_t length) noexcept {
  if (!channel.stream.low_latency || engine.now + brisk_check < channel.wake_at)
    watch_frame(engine, channel, length);
}

// From now on the channel asks for chunk acks, by which it can share chunks out among links.
inline void begin_striping(Channel& channel) noexcept { channel.stream.striping = true; }

// The channel is ending, and sends nothing more.
inline void drop_primary(Channel& channel) noexcept {
  channel.stream.primary = nullptr;
  channel.stream.rings = nullptr;
}

}  // namespace polyrail::engine
