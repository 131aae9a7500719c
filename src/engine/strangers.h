// Links that were accepted, and have not yet shown the secret. They get little time and room.
#pragma once

#include <string_view>

#include "engine/engine.h"

namespace polyrail::engine {

inline constexpr Duration stranger_deadline = std::chrono::seconds(5);

void admit_stranger(Engine& engine, rail::Link& link);
void drop_stranger(Engine& engine, Port& port, std::string_view why) noexcept;
void drop_silent_strangers(Engine& engine) noexcept;
// Moves the port to the channel that its response named.
void adopt_stranger(Engine& engine, Port& port, Channel& channel) noexcept;

// Makes the engine's side of a link, in no list yet. If that throws, the link is closed.
Port& attach_port(rail::Link& link);

}  // namespace polyrail::engine
