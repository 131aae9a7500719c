// A one-sided operation that its initiator carries out itself, through a window. A target that is
// polling is invited to take a share.
#pragma once

#include "engine/bulk/copying.h"
#include "engine/rma/notifications.h"
#include "engine/stream/control.h"

namespace polyrail::engine {

// Below this, help arrives later than the initiator would have finished alone.
inline constexpr std::size_t smallest_shared = std::size_t{128} << 10U;

// An atomic must not overtake those that the target has yet to apply.
inline bool may_go_direct(const Channel& channel, wire::Verb verb) noexcept {
  return verb != wire::Verb::atomic || channel.rma.open_atomics == 0;
}

// What a direct operation has done.
struct Effect {
  std::uint64_t bytes = 0;  // of the region
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

// Books the bytes of a direct operation that has succeeded, and sends its notification.
[[gnu::always_inline]] inline void announce_direct(Engine& engine, Channel& channel,
                                                   rail::Traffic& traffic,
                                                   const memory::RegionDescriptor& region,
                                                   const Effect& effect,
                                                   std::optional<std::uint64_t> notification) {
  count_direct(channel, traffic, effect.sent, effect.received);
  if (notification)
    post_frame(engine, channel, notification_of(*notification, region.key.id, effect.bytes));
}

// The op is under way, in State::direct, and its region has allowed it. It has its window.
void begin_direct(Engine& engine, Channel& channel, Op& op);
// Copies at most one piece.
rail::Step advance_direct(Engine& engine, Op& op);
// Ends an op whose bytes have all moved, through a window or between two GPUs.
void end_direct(Engine& engine, Op& op);

}  // namespace polyrail::engine
