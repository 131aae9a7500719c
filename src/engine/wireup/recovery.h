// Links come, fall silent and go under a channel. This keeps its frames and chunks flowing.
#pragma once

#include <string_view>

#include "engine/core/engine.h"

namespace polyrail::engine {

// After its last traffic, a channel stays alert for long enough to see that go unanswered.
inline constexpr Duration alert_time = std::chrono::milliseconds(100);

// The link has finished its handshake.
void bring_up(Engine& engine, LinkState& link_state);
// Gives the link's work to the others, and none afterwards, until it is trusted again.
void suspect_link(Engine& engine, LinkState& link_state, std::string_view why);
void trust_link(Engine& engine, LinkState& link_state);
// Closes the link, and sends again by another whatever it may have swallowed.
void lose_link(Engine& engine, LinkState& link_state, rail::Loss loss, std::string_view why);
void on_link_closed(Engine& engine, Channel& channel, const wire::LinkClosed& closed);

// The channel goes by this link, as a quicker lane has failed.
void note_detour(Engine& engine, Channel& channel, const LaneState& failed, const rail::Link& link);

// Closes the channel's links that lend, for a send that fails after its last chunk was lent.
void quiesce_loans(Engine& engine, Channel& channel) noexcept;

}  // namespace polyrail::engine
