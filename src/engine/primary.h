// Which link carries the numbered frames: the one that would deliver the next soonest. Their
// numbers put them back in order, so it may change between any two.
#pragma once

#include "engine/engine.h"

namespace polyrail::engine {

// How often the links of a busy channel are looked at, if it has several.
inline constexpr Duration brisk_check = std::chrono::milliseconds(10);

// Leaves the channel without one only if no link is up.
void choose_primary(const Engine& engine, Channel& channel) noexcept;
// The port has failed or fallen silent: sends again whichever frames it may have swallowed.
void take_frames_from(const Engine& engine, Port& port) noexcept;
// For a channel that stripes, after a numbered frame has left.
void count_frame(Engine& engine, Channel& channel, std::size_t length) noexcept;

}  // namespace polyrail::engine
