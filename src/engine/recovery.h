// Links come, fall silent and go under a channel. This keeps its frames and chunks flowing.
#pragma once

#include <string_view>

#include "engine/engine.h"

namespace polyrail::engine {

// After its last traffic, a channel stays alert for long enough to see that go unanswered.
inline constexpr Duration alert_time = std::chrono::milliseconds(100);

// The link has finished its handshake.
void bring_up(Engine& engine, Port& port);
// Gives the link's work to the others, and none afterwards, until it is trusted again.
void suspect_link(Engine& engine, Port& port, std::string_view why);
void trust_link(Engine& engine, Port& port);
// Closes the link, and sends again by another whatever it may have swallowed.
void lose_link(Engine& engine, Port& port, rail::Loss loss, std::string_view why);
void on_fence(Engine& engine, Channel& channel, const wire::Fence& fence);

// The channel goes by this link, as a quicker lane has failed.
void note_detour(Engine& engine, Channel& channel, const LaneState& failed, const rail::Link& link);

inline void request_tending(Engine& engine, Channel& channel) noexcept {
  channel.needs_tending = true;
  engine.stir(channel);
}

}  // namespace polyrail::engine
