#include "simulation/audit.h"

#include <map>
#include <string>

#include "simulation/check.h"

namespace polyrail::sim {
namespace {

template <typename Visit>
void for_each_channel(const Node& node, Visit visit) {
  for (std::uint32_t index = 0; index < node.engine.peers.slots(); ++index) {
    if (const auto& channel = node.engine.peers.at(index).channel) visit(*channel);
  }
}

const char* leftover(const engine::Channel& channel) {
  const engine::OneSided& one_sided = channel.one_sided;
  if (!channel.retention.empty()) return "retained frames";
  if (!channel.control.empty() || channel.control_bytes != 0) return "control frames";
  if (!channel.early.empty() || channel.early_bytes != 0) return "early frames";
  if (!channel.envelopes.empty() || channel.unconfirmed != 0) return "unanswered messages";
  if (!channel.withdrawn.empty() || channel.unanswered != 0) return "sends without an answer";
  if (one_sided.open_asks != 0 || one_sided.open_weight != 0) return "asks without an answer";
  if (!one_sided.served.empty() || one_sided.served_weight != 0) return "asks that it serves";
  return nullptr;
}

// Of one peer, as its events tell.
struct Told {
  struct Links {
    std::uint64_t up = 0;
    std::uint64_t suspect = 0;
  };

  bool up = false;
  std::map<std::string, Links> rails;
};

// The first connection and a pair may share a rail, so a link_up can be either's.
bool follow(Told& told, const Event& event) {
  if (event.kind == EventKind::peer_down) {
    told = {};
    return event.status != Status::ok;
  }
  if (event.kind == EventKind::peer_up) return !std::exchange(told.up, true);
  Told::Links& links = told.rails[event.rail];
  if (event.kind == EventKind::link_up) {
    ++links.up;
    return told.up;
  }
  if (links.up == 0) return false;
  --links.up;
  return told.up;
}

}  // namespace

void check_bounds(const Node& node, std::size_t cables, std::size_t operations) {
  for_each_channel(node, [&](const engine::Channel& channel) {
    std::size_t ports = 0;
    for (const auto* port = channel.ports.first(); port != nullptr;
         port = channel.ports.next(*port)) {
      ++ports;
    }
    // On each cable, a pair and a first connection, each dialled by both sides.
    check(ports <= 4 * cables, "a channel has {} links", ports);
    // Each loss of a link may repeat a request for each operation.
    check(channel.control.size() <= 64 + (8 * operations), "{} control frames wait",
          channel.control.size());
  });
}

const char* leftover(const Node& node) {
  const char* found = nullptr;
  for_each_channel(node, [&](const engine::Channel& channel) {
    if (found == nullptr) found = leftover(channel);
  });
  return found;
}

void check_closed(Node& node) {
  const engine::Engine& engine = node.engine;
  node.engine.ops.for_each_live([](const engine::Op& op) {
    check(false, "an op leaked in state {}", static_cast<int>(op.state));
  });
  check(engine.timers.empty() && engine.leasing.empty() && engine.fencing.empty(),
        "a timer, a lease or a fence is left");
  check(node.total(&rail::Traffic::links) == 0 && node.total(&rail::Traffic::suspects) == 0,
        "links are still counted");
  for (const auto& rail : node.rails) check(rail->open_links() == 0, "a link is left open");
}

void check_events(const Node& node) {
  std::map<std::uint32_t, Told> peers;
  for (const Event& event : node.events) {
    check(event.missed == 0 && follow(peers[event.peer.index], event),
          "{} of peer {} on '{}' is out of place", to_string(event.kind), event.peer.index,
          event.rail);
  }
}

}  // namespace polyrail::sim
