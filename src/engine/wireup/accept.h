// Links that were accepted, and have not yet shown the secret. They get little time and room.
#pragma once

#include <string_view>

#include "engine/core/engine.h"

namespace polyrail::engine {

inline constexpr Duration stranger_deadline = std::chrono::seconds(5);

void admit_stranger(Engine& engine, rail::Link& link);
void drop_stranger(Engine& engine, LinkState& link_state, std::string_view why) noexcept;
void drop_silent_strangers(Engine& engine) noexcept;
// Moves the link to the channel that its response named.
void adopt_stranger(Engine& engine, LinkState& link_state, Channel& channel) noexcept;

// Makes the engine's side of a link, in no list yet. If that throws, the link is closed.
LinkState& attach_link(rail::Link& link);

// Closes a link without recovering anything.
void close_link(LinkState& link_state) noexcept;
// Closes all links of a channel that is ending.
void close_links(Channel& channel) noexcept;

}  // namespace polyrail::engine
