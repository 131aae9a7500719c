// Keeps a stream of messages from going on over a gap of which its sender has not been told.
//
// Whatever may have lost a message leaves a gap with the peer's record, where it outlasts channels,
// and the peer's removal. Unless the application has seen the failure by then, its next send is
// refused with that status. A peer that drops messages and then stays connected says so itself.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Starts the stream of a new channel, with the gap that earlier ones may have left. Their messages
// that are still stored here hold `credit_held`.
void open_stream(const Engine& engine, Channel& channel, std::uint32_t credit_held) noexcept;

// Until the application is told, no message gets credit, so each goes by admit_message().
void note_gap(Channel& channel, Status status) noexcept;
// Taking this op's completion tells the application of the gap.
void note_witness(PeerRecord& record, const Op& op) noexcept;
// The application has seen that the peer failed.
void tell_of_gap(PeerRecord& record) noexcept;
// Gives the status of a peer, and takes the application to be told of it.
Status tell_status(PeerRecord& record) noexcept;
// Gives ok, or why the next message is refused. Either way, the application has then been told.
Status admit_message(const Engine& engine, PeerRecord& record) noexcept;

// Gives the events, and takes a peer_down among them to have told the application of its gap.
std::vector<Event> take_events(Engine& engine);

}  // namespace polyrail::engine
