// Keeps a stream of messages from going on over a gap of which its sender has not been told.
//
// Whatever may have lost a message leaves a gap with the peer's record, where it outlasts channels,
// and the peer's removal. Unless the application has seen the failure by then, its next send is
// refused with that status. A peer that drops messages and then stays connected says so itself.
#pragma once

#include "engine/engine.h"

namespace polyrail::engine {

void note_gap(Channel& channel, Status status) noexcept;
// Taking this op's completion tells the application of the gap.
void note_witness(PeerRecord& record, const Op& op) noexcept;
// The application has seen that the peer failed.
void tell_of_gap(PeerRecord& record) noexcept;
// Gives the status of a peer, and takes the application to be told of it.
Status tell_status(PeerRecord& record) noexcept;
// Gives ok, or why the next message is refused. Either way, the application has then been told.
Status admit_message(const Engine& engine, PeerRecord& record) noexcept;
// Lets no message spend credit while there is a gap, or while earlier payloads wait for it. That
// also keeps it off the paths which look at nothing else.
void review_credit(Channel& channel) noexcept;

// Two sides that leave each other at once hear nothing of what the other has dropped. So each keeps
// its account of a channel that ends, and the sender compares them at the next handshake.
void close_accounts(const Channel& channel) noexcept;
void compare_accounts(Engine& engine, Channel& channel, const Account& peers) noexcept;

// The peer has been added again before its channel had gone.
void rejoin(Engine& engine, Channel& channel);
void on_restart(Engine& engine, Channel& channel);
// Answers the peer's restarts. No message may leave until this has given true.
bool answer_restarts(Engine& engine, Channel& channel);
void on_restarted(Engine& engine, Channel& channel);

}  // namespace polyrail::engine
