// Gives the credit of eager messages back to their sender.
#pragma once

#include "engine/core/engine.h"
#include "engine/stream/transmit.h"

namespace polyrail::engine {

[[gnu::always_inline]] inline void report_credit(Engine& engine, Channel& channel) noexcept {
  if (channel.stream.receive_credit.worth_reporting()) [[unlikely]]
    request_ack(engine, channel);
}

// Gives back the credit of an eager payload of this length, unless its message was dropped.
[[gnu::always_inline]] inline void free_credit(Engine& engine, Channel& channel, std::size_t length,
                                               bool dropped = false) noexcept {
  if (dropped) {
    channel.stream.receive_credit.withhold(wire::credit_cost(length));
    channel.dropped = true;
    return;
  }
  channel.stream.receive_credit.free(wire::credit_cost(length));
  report_credit(engine, channel);
}

// Does the same for a message that was stored.
[[gnu::always_inline]] inline void release_credit(Engine& engine, Channel& channel,
                                                  std::size_t length,
                                                  bool dropped = false) noexcept {
  channel.stream.receive_credit.unhold(wire::credit_cost(length));
  free_credit(engine, channel, length, dropped);
}

}  // namespace polyrail::engine
