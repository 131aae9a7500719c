// Tells the application and the log what has become of links and peers.
#pragma once

#include <polyrail/insight.h>

#include <string_view>

#include "engine/core/engine.h"

namespace polyrail::engine {

inline constexpr std::size_t max_events = 1024;

void tell_of_link(Engine& engine, const LinkState& link_state, EventKind kind, LogLevel level,
                  std::string_view detail) noexcept;
void tell_of_peer(Engine& engine, const Channel& channel, EventKind kind,
                  Status status = Status::ok, std::string_view detail = {}) noexcept;

}  // namespace polyrail::engine
