// Keeps a write from landing after its initiator has reported it as failed.
//
// An initiator grants its target a lease, which ends at a time on the target's own clock, and
// renews it while it has requests open and a healthy link. With no lease, the target lets requests
// wait and drops the chunks of writes. So an initiator that has lost its target has only to outwait
// its last grant.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// The initiator's side.

// Takes a reading of the peer's clock, which it made before now.
void note_peer_clock(Engine& engine, Channel& channel, std::int64_t reading);
void grant_lease(Engine& engine, Channel& channel);
// Grants a lease if the last is getting old. This has to precede each request.
inline void renew_lease(Engine& engine, Channel& channel) {
  if (engine.now >= channel.rma.lease_out.renew_at) grant_lease(engine, channel);
}
void on_clock(Engine& engine, Channel& channel, const wire::Clock& clock);

// The target's side.

// Reads the clock afresh, since this process may have been stopped for any length of time.
[[nodiscard]] inline bool holds_lease(Engine& engine, const Channel& channel) {
  return engine.read_clock() < channel.rma.lease_in.until;
}
// Whether the chunks of the peer's writes may land. If not, those that have begun are stopped.
bool may_writes_land(Engine& engine, Channel& channel);
// Asks for a lease, unless that has just been done.
void request_lease(Engine& engine, Channel& channel);
void on_lease(Engine& engine, Channel& channel, const wire::Lease& lease);
// Sends the reading of our clock that is due. False if the link is busy.
bool send_clock(Engine& engine, Channel& channel);

// A channel to ourselves ends on both sides at once, and needs no lease.
inline void waive_lease(Channel& channel) noexcept {
  channel.rma.lease_in.until = channel.rma.lease_out.renew_at = never;
}

}  // namespace polyrail::engine
