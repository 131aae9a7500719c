// The end of a channel, for any reason: closes its links and completes all that depended on it.
#pragma once

#include <string_view>

#include "engine/engine.h"

namespace polyrail::engine {

// `status` goes to the channel's operations, and stays with the peer. The channel's memory lasts
// until the end of the pass.
void end_channel(Engine& engine, Channel& channel, Status status, std::string_view why) noexcept;

// Closes a link without recovering anything.
void close_port(Port& port) noexcept;

// For the report of close().
inline void note_undelivered(Engine& engine, std::uint64_t messages, Status why) noexcept {
  if (messages == 0) return;
  engine.undelivered += messages;
  engine.undelivered_because = why;
}

}  // namespace polyrail::engine
