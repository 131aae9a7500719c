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
// Has the next frame watched, if the channel stripes. Call it when the channel's timer has gone
// off.
inline void resume_watch(Channel& channel) noexcept {
  channel.stream.needs_watch = channel.stream.striping && !channel.stream.lossless;
}

// From now on the channel asks for chunk acks, by which it can share chunks out among links.
inline void begin_striping(Channel& channel) noexcept {
  channel.stream.striping = true;
  resume_watch(channel);
}

// Leaves the channel with no link for its numbered frames.
inline void drop_primary(Channel& channel) noexcept {
  channel.stream.primary = nullptr;
  channel.stream.rings = nullptr;
  channel.stream.retains = false;
}

}  // namespace polyrail::engine
