#include "simulation/audit.h"

#include <map>
#include <set>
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

const char* leftover(engine::Channel& channel) {
  const engine::RmaChannel& one_sided = channel.rma;
  if (!channel.stream.retention.empty()) return "retained frames";
  if (!channel.stream.control.empty() || channel.stream.control_bytes != 0) return "control frames";
  if (!channel.stream.early.empty() || channel.stream.early_bytes != 0) return "early frames";
  if (!channel.tag.stash.fetches.empty() || !channel.tag.blocked.waiting.empty())
    return "payloads to fetch";
  if (!channel.tag.kept.empty()) return "kept payloads";
  if (!channel.tag.open_rts.empty() || channel.tag.unconfirmed != 0) return "unanswered messages";
  if (!channel.tag.withdrawn.empty() || channel.tag.unanswered != channel.tag.stale_rts)
    return "sends without an answer";
  if (one_sided.open_requests != 0 || one_sided.open_weight != 0) return "asks without an answer";
  if (!one_sided.served.empty() || one_sided.served_weight != 0) return "asks that it serves";
  bool confirmed = channel.stream.redo.empty();
  channel.links.for_each([&](const engine::LinkState& port) {
    confirmed &= port.stream.estimator.inflight().empty() && port.stream.chunk_acks.empty();
  });
  return confirmed ? nullptr : "chunks without a receipt";
}

// How many links of one rail to one peer are healthy, and how many suspect.
using Count = std::pair<int, int>;
// Events do not say which of a rail's links they mean, so several counts may fit them.
using Counts = std::set<Count>;

// Of one peer.
struct Told {
  bool up = false;
  std::map<std::string, Counts> rails;

  Counts& on(const std::string& rail) { return rails.try_emplace(rail, Counts{{}}).first->second; }
};

Counts follow(const Counts& before, EventKind kind, bool pairing) {
  Counts after;
  for (const auto& [healthy, suspect] : before) {
    if (kind == EventKind::link_up) {
      after.insert({{healthy + 1, suspect}, {healthy + 1, suspect - 1}});
      // It may be the first connection, which gives way to a pair with no event.
      if (pairing) after.insert({{healthy, suspect}, {healthy, suspect - 1}});
    } else if (kind == EventKind::link_suspect) {
      after.emplace(healthy - 1, suspect + 1);
    } else {
      after.insert({{healthy - 1, suspect}, {healthy, suspect - 1}});
    }
  }
  // A pair and the first connection.
  std::erase_if(after,
                [](Count n) { return n.first < 0 || n.second < 0 || n.first + n.second > 2; });
  return after;
}

// False if the event is out of place.
bool follow(Told& told, const Event& event, bool pairing) {
  if (event.kind == EventKind::peer_down) {
    told = {};
    return event.status != Status::ok;
  }
  if (event.kind == EventKind::peer_up) return !std::exchange(told.up, true);
  Counts& counts = told.on(event.rail);
  counts = follow(counts, event.kind, pairing);
  return told.up && !counts.empty();
}

}  // namespace

void check_bounds(const Node& node, std::size_t cables, std::size_t operations) {
  for_each_channel(node, [&](engine::Channel& channel) {
    std::size_t ports = 0;
    channel.links.for_each([&](const engine::LinkState& /*port*/) { ++ports; });
    // On each cable, a pair and a first connection, each dialled by both sides.
    check(ports <= 4 * cables, "a channel has {} links", ports);
    // Each loss of a link may repeat a request for each operation.
    check(channel.stream.control.size() <= 64 + (8 * operations), "{} control frames wait",
          channel.stream.control.size());
  });
}

const char* leftover(const Node& node) {
  const char* found = nullptr;
  for_each_channel(node, [&](engine::Channel& channel) {
    if (found == nullptr) found = leftover(channel);
  });
  return found;
}

void check_closed(Node& node) {
  const engine::Engine& engine = node.engine;
  node.engine.ops.for_each_live([](const engine::Op& op) {
    check(false, "an op leaked in state {}", static_cast<int>(op.state));
  });
  check(engine.timers.empty() && engine.rma.leasing.empty() && engine.bulk.quiescing.empty(),
        "a timer, a lease or a fence is left");
  check(node.total(&rail::Traffic::links) == 0 && node.total(&rail::Traffic::suspects) == 0,
        "links are still counted");
  for (const auto& rail : node.rails) check(rail->open_links() == 0, "a link is left open");
}

void check_events(const Node& node, bool pairing) {
  std::map<std::uint32_t, Told> peers;
  for (const Event& event : node.events) {
    check(event.missed == 0 && follow(peers[event.peer.index], event, pairing),
          "{} of peer {} on '{}' is out of place", to_string(event.kind), event.peer.index,
          event.rail);
  }
  for_each_channel(node, [&](engine::Channel& channel) {
    Told& told = peers[channel.peer.index];
    std::map<std::string, Count> actual;
    for (const auto& [rail, counts] : told.rails) actual[rail] = {};
    channel.links.for_each([&](const engine::LinkState& port) {
      Count& count = actual[port.link->traffic->name];
      if (port.stage == engine::LinkState::Stage::up) ++(port.suspect ? count.second : count.first);
    });
    for (const auto& [rail, count] : actual) {
      check(told.on(rail).contains(count), "the events do not add up to the links on {}", rail);
    }
  });
}

}  // namespace polyrail::sim
