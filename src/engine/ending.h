// The end of a channel, for any reason: closes its links and completes all that depended on it.
#pragma once

#include <string_view>

#include "engine/engine.h"

namespace polyrail::engine {

// After these, the peer keeps nothing of the channel. After any other, it may yet read what has
// left.
constexpr bool has_peer_gone(Status ending) noexcept {
  return ending == Status::peer_dead || ending == Status::peer_closed ||
         ending == Status::peer_reset;
}

// `status` goes to the channel's operations, and stays with the peer. The channel's memory lasts
// until the end of the pass.
void end_channel(Engine& engine, Channel& channel, Status status, std::string_view why) noexcept;

// Closes a link without recovering anything.
void close_port(Port& port) noexcept;

// Counts operations that have failed with nobody to hear of it, for the log and for close().
inline void note_undelivered(Engine& engine, Channel* channel, std::uint64_t count,
                             Status why) noexcept {
  if (count == 0) return;
  engine.undelivered += count;
  engine.undelivered_because = why;
  if (channel != nullptr) channel->losses += count;
}
// Logs and announces those of a channel.
void report_losses(Engine& engine, Channel& channel, Status why) noexcept;

// How many messages and notifications, which have counted as sent, the peer has not acknowledged.
// Those that await a `done` are counted as ops.
std::uint64_t count_unacknowledged(const Channel& channel) noexcept;

}  // namespace polyrail::engine
