// All the protocol state shared with one peer, a part for each layer. It outlives its links.
#pragma once

#include <memory>
#include <set>

#include "engine/bulk/state.h"
#include "engine/core/link_state.h"
#include "engine/rma/state.h"
#include "engine/stream/state.h"
#include "engine/tag/state.h"
#include "engine/wireup/state.h"

namespace polyrail::engine {

using Timers = std::set<std::pair<Time, std::uint32_t>>;  // by peer index

// Whatever the peer sends is dropped while we are leaving it, for any of these reasons.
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
  bool dropped = false;       // something of the peer's was dropped since we began to leave
  bool dropped_ours = false;  // the peer's goodbye says that it has dropped messages of ours
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;

  StreamChannel stream;
  TagChannel tag;
  RmaChannel rma;
  BulkChannel bulk;
  WireupChannel wireup;

  List<LinkState, Owned> links;
  bool cuda_ipc = false;  // both sides copy between GPUs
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

template <typename Test>
bool any_link(const Channel& channel, Test test) {
  bool found = false;
  channel.links.for_each([&](const LinkState& link_state) { found |= test(link_state); });
  return found;
}

template <typename Test>
bool any_other_link(const LinkState& link_state, Test test) {
  return any_link(*link_state.channel,
                  [&](const LinkState& other) { return &other != &link_state && test(other); });
}

}  // namespace polyrail::engine
