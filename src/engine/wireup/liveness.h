// What counts as proof that a peer which has no working link is alive, or dead.
//
// A refused dial proves death only on a route by which we have reached the peer's own link before.
// An accepted dial proves life only if the kernel at its far end shows that an endpoint listens.
#pragma once

#include <algorithm>

#include "engine/core/engine.h"

namespace polyrail::engine {

// Whether a dial of ours has been accepted on this route.
inline bool is_open_route(const Channel& channel, std::uint64_t route) noexcept {
  return std::ranges::count(channel.wireup.open_routes, route) != 0;
}
// Tells the rail whose link it has accepted. If the route is new, this also tries whether the peer
// could be dialled in turn, with no handshake.
void identify_link(const Engine& engine, const LinkState& accepted);
// Notes that a dialled link has opened. Returns false if it was only such a try, and is closed.
bool note_open_route(LinkState& link_state);
// Closes the tries that have had their time.
void expire_dial_backs(const Engine& engine, Channel& channel) noexcept;

// The other ways get this long to answer, once one says that nobody listens.
inline constexpr Duration absence_patience = std::chrono::milliseconds(500);

// Notes that the far host has refused this dialled link, if that could show that the peer has gone.
void note_refusal(const Engine& engine, const LinkState& link_state);
// Takes note of any sign of life. A route that refuses a peer which goes on showing those is behind
// a firewall, and proves nothing until it opens again.
void review_refusals(const Engine& engine, Channel& channel) noexcept;
// Does the same at once, as this link has just come up or answered again.
void discredit_refusals(const LinkState& alive) noexcept;
// Whether every way that could tell has shown that the peer has gone.
[[nodiscard]] bool is_absent(const Engine& engine, const Channel& channel) noexcept;
// Whether one way has shown it, and the peer has not been heard from since.
[[nodiscard]] bool seems_absent(const Channel& channel) noexcept;

// Whether an endpoint, which may be stopped, holds the far end of a link whose handshake has had
// no answer. The link is lost if that cannot be shown in time.
bool is_held_by_endpoint(Engine& engine, LinkState& link_state);

}  // namespace polyrail::engine
