// The only calls that go up through the layers. The top of the engine defines them, in
// lifecycle.cpp.
#pragma once

#include <polyrail/status.h>

#include <string_view>

#include "engine/core/roles.h"
#include "wire/greeting.h"

namespace polyrail::engine {

// Gives the peer's channel. A new one dials when it is first pumped.
Channel& need_channel(Engine& engine, PeerRecord& record);

// Gives the terms on which we take the peer's messages. The handshake adds its own fields.
wire::Terms offer_terms(const Engine& engine, const Channel& channel) noexcept;

// A handshake has proved the peer's terms. `first` is true for the channel's first handshake.
void accept_terms(Engine& engine, Channel& channel, const wire::Terms& terms, bool first);

// Closes the channel's links, and completes all that depended on it with `status`, which also stays
// with the peer. The channel's memory lasts until the end of the pass.
void end_channel(Engine& engine, Channel& channel, Status status, std::string_view why) noexcept;

// The application has taken the completion of a notification, whose sender has to hear of that.
void on_notification_taken(Engine& engine, Op& notification) noexcept;

// These two ask about unexpected messages, which hold ops and keep their peer's record in use.
[[nodiscard]] std::size_t count_unexpected_ops(const Engine& engine) noexcept;
[[nodiscard]] bool has_unexpected(const PeerRecord& record) noexcept;

}  // namespace polyrail::engine
