// Senders that are blocked, by the size of a message or for want of credit, until it has a receive.
//
// Two programs that both send before they receive would wait for ever. With
// Options::fetch_unmatched, a receiver whose messages have stood still for a moment frees their
// sender: it stashes the payloads that wait, and allows an overdraft for the small ones to come.
//
// A receiver that is merely slow looks the same for a while. So the more it stores of a peer, the
// longer that peer's messages must have stood still before it stores more, and far longer if it is
// busy. The store then grows with the root of the longest standstill, and not with the stream.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// The receiver's side.

// Notes an RTS that is about to be stored.
void watch_unmatched(Engine& engine, Channel& channel, const Heading& heading);
// Frees the peer if it has been blocked for long enough. It is part of the health check.
void check_blocked_peer(Engine& engine, Channel& channel);
// Notes that a receive has taken a message that was, or was being, stashed.
inline void note_stash_taken(Channel& channel) noexcept {
  channel.tag.blocked.at_once = channel.tag.blocked.just_freed = false;
  channel.tag.blocked.oldest = 0;
}

// The sender's side.

void on_overdraft(Engine& engine, Channel& channel, const wire::Overdraft& overdraft) noexcept;
// Plans a check_own_credit(), now that a payload waits for credit.
void watch_own_credit(Engine& engine, Channel& channel);
// Warns, once for the endpoint, if a payload has long waited. It is part of the health check.
void check_own_credit(Engine& engine, Channel& channel);

}  // namespace polyrail::engine
