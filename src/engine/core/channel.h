// All the protocol state shared with one peer, a part for each layer. It outlives its links.
#pragma once

#include <memory>
#include <set>

#include "engine/bulk/state.h"
#include "engine/rma/state.h"
#include "engine/stream/state.h"
#include "engine/tag/state.h"
#include "engine/wireup/state.h"

namespace polyrail::engine {

using Timers = std::set<std::pair<Time, std::uint32_t>>;  // by peer index

// In all but the first, whatever the peer sends is dropped.
enum class Leaving : std::uint8_t {
  no,
  rejoining,  // it was removed and added again, and has yet to answer our restart
  removed,
  closing,
};

struct Channel : Hook<Working> {
  Peer peer;
  Leaving leaving = Leaving::no;
  bool ended = false;
  bool needs_health_check = true;
  bool dropped = false;  // something of the peer's was dropped since we began to leave
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;

  StreamChannel stream;
  TagChannel tag;
  RmaChannel rma;
  BulkChannel bulk;
  WireupChannel wireup;

  PeerRecord* record = nullptr;
  std::uint64_t incarnation = 0;
  std::uint64_t fallbacks = 0;
  std::uint64_t losses = 0;  // messages that failed with nobody to hear, and are not logged yet
  Time wake_at = never;
  Timers::node_type spare_timer;  // so that setting one allocates nothing
  std::unique_ptr<Channel> next_ended;
};

inline bool is_departing(const Channel& channel) noexcept {
  return channel.leaving >= Leaving::removed;
}

inline LinkState& state_of(rail::Link& link) noexcept {
  return static_cast<LinkState&>(
      *link.attachment);  // NOLINT(*-static-cast-downcast): only we attach
}

template <typename Test>
bool any_link(const Channel& channel, Test test) {
  bool found = false;
  channel.wireup.links.for_each([&](const LinkState& link_state) { found |= test(link_state); });
  return found;
}

template <typename Test>
bool any_other_link(const LinkState& link_state, Test test) {
  return any_link(*link_state.channel,
                  [&](const LinkState& other) { return &other != &link_state && test(other); });
}

inline bool carries_payload(const LinkState& link_state) noexcept {
  return link_state.stage == LinkState::Stage::up && !link_state.control;
}

inline bool is_healthy(const LinkState& link_state) noexcept {
  return carries_payload(link_state) && !link_state.suspect;
}

inline rail::Role role_of(const LinkState& link_state) noexcept {
  return rail::role_of(link_state.lane);
}

// Whether the link is a pair that works, or whose far end may be up already.
inline bool is_working_pair(const LinkState& link_state) noexcept {
  return role_of(link_state) == rail::Role::pair &&
         link_state.stage >= LinkState::Stage::welcomed && !link_state.suspect;
}

}  // namespace polyrail::engine
