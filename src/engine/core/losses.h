// Accounts for operations that have failed with nobody to hear of it.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// After these, the peer keeps nothing of the channel. After any other, it may yet read what has
// left.
constexpr bool has_peer_gone(Status ending) noexcept {
  return ending == Status::peer_dead || ending == Status::peer_closed ||
         ending == Status::peer_reset;
}

// Counts operations that have failed with nobody to hear of it, for the log and for close().
inline void note_undelivered(Engine& engine, Channel* channel, std::uint64_t count,
                             Status why) noexcept {
  if (count == 0) return;
  engine.undelivered += count;
  engine.undelivered_because = why;
  if (channel != nullptr) channel->losses += count;
}

// Logs and announces a channel's losses.
void report_losses(Engine& engine, Channel& channel, Status why) noexcept;

}  // namespace polyrail::engine
