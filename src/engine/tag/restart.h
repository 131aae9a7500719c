// Tells a sender of the messages that its peer has dropped while it had removed that sender.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Two sides that leave each other at once hear nothing of what the other has dropped. So each keeps
// its account of a channel that ends, and the sender compares the two at the next handshake.
void close_accounts(const Channel& channel, Status ending) noexcept;

void compare_accounts(Engine& engine, Channel& channel, const Account& peers) noexcept;

// Resumes a channel whose peer has been added again before the channel had ended.
void rejoin(Engine& engine, Channel& channel);

void on_restart(Engine& engine, Channel& channel);

// Answers the peer's restarts. No message may leave until this has given true.
bool answer_restarts(Engine& engine, Channel& channel);

void on_restarted(Engine& engine, Channel& channel);

}  // namespace polyrail::engine
