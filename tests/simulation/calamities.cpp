// What a scenario does to its nodes. All but stopping excuse errors, and say so in the parties.
#include <algorithm>

#include "engine/closing.h"
#include "engine/stream/gaps.h"
#include "simulation/audit.h"
#include "simulation/scenario.h"

namespace polyrail::sim {

using namespace std::chrono_literals;
using Fate = Party::Fate;

void Scenario::plan_calamities() {
  const auto plan = [&](void (Scenario::*calamity)(Node&)) {
    agenda_.add(network_.within(storm_), [=, this] {
      if (Node* const node = pick_node()) (this->*calamity)(*node);
    });
  };
  for (auto n = network_.one_of({0, 0, 1, 2}); n != 0; --n) plan(&Scenario::stop);
  if (medium_ == Medium::cables && network_.one_in(12)) return plan(&Scenario::cut_off);
  for (auto n = network_.one_of({0, 0, 0, 1, 1, 3}); n != 0; --n) {
    const auto calamity = network_.one_of({&Scenario::crash, &Scenario::close, &Scenario::remove});
    newcomers_ |= calamity == &Scenario::crash;
    plan(calamity);
  }
}

Node* Scenario::pick_node() {
  const auto& nodes = world_.nodes();
  return nodes.empty() ? nullptr : nodes[network_.below(nodes.size())].get();
}

Node* Scenario::find_node(std::uint64_t identity) const {
  const auto found = std::ranges::find(world_.nodes(), identity, &Node::identity);
  return found != world_.nodes().end() ? found->get() : nullptr;
}

void Scenario::for_each_party(const Node& node, const std::function<void(Party&, Party&)>& visit) {
  for (Bond& bond : bonds_) {
    auto& [one, other] = bond.parties;
    if (one.node == &node) visit(one, other);
    if (other.node == &node) visit(other, one);
  }
}

void Scenario::stop(Node& node) {
  // Behind a firewall, nothing shows that a stopped node lives once its links have broken.
  const Duration longest = node.host.refuses_callers ? 1s : 14s;
  const Duration time =
      network_.within(network_.one_of<Duration>({5ms, 300ms, 300ms, longest / 7, longest}));
  story_.write(LogLevel::info, "a node stops for {} us", time / 1us);
  node.stopped = true;
  agenda_.add(time, [this, identity = node.identity()] {
    if (Node* const found = find_node(identity)) found->stopped = false;
  });
}

// It restarts, and talks to the same nodes again.
void Scenario::crash(Node& node) {
  story_.write(LogLevel::info, "a node crashes");
  std::vector<const Party*> neighbours;
  for_each_party(node, [&](Party& own, const Party& other) {
    own.fate = Fate::crashed;
    own.node = nullptr;
    neighbours.push_back(&other);
  });
  std::erase(closing_, &node);
  node.host.squatter = medium_ == Medium::cables && network_.one_in(4);
  world_.crash(node);
  agenda_.add(network_.within(storm_), [this, neighbours] {
    Node& restarted = add_node();
    for (const Party* const other : neighbours) {
      if (other->node != nullptr && !other->node->engine.closing) bind(restarted, *other->node);
    }
  });
}

void Scenario::close(Node& node) {
  if (node.engine.closing) return;
  story_.write(LogLevel::info, "a node closes");
  for_each_party(node, [](Party& own, Party& /*other*/) { own.fate = Fate::closed; });
  engine::begin_close(node.engine);
  node.settle();
  closing_.push_back(&node);
}

void Scenario::bury_closed() {
  std::erase_if(closing_, [&](Node* node) {
    if (node->engine.channels != 0 || node->engine.has_news()) return false;
    engine::abandon_channels(node->engine);
    check_closed(*node);
    for_each_party(*node, [](Party& own, Party& /*other*/) { own.node = nullptr; });
    world_.crash(*node);
    return true;
  });
}

// Only a peer that is in touch: another would connect afresh, and wait for what never comes.
void Scenario::remove(Node& node) {
  bool done = false;
  for_each_party(node, [&](Party& own, const Party& other) {
    if (done || !own.well() || other.node == nullptr || !in_touch(node, *other.node)) return;
    story_.write(LogLevel::info, "a node removes a peer");
    own.fate = Fate::removed;
    own.withdrew = done = true;
    engine::remove_peer(node.engine, node.channel_to(other.identity)->peer);
    node.settle();
  });
}

void Scenario::cut_off(Node& node) {
  if (!std::ranges::all_of(bonds_, &Bond::in_touch)) return;
  weather_.calm(true);
  story_.write(LogLevel::info, "a node is cut off");
  for_each_party(node, [](Party& own, Party& other) { own.fate = other.fate = Fate::cut_off; });
  for (std::size_t cable = 0; cable < network_.cables(); ++cable) {
    network_.set(node.host, cable,
                 network_.one_of({Fault::severed, Fault::silent, Fault::unplugged, Fault::deaf}));
  }
  // Just when the first side gives up; or never, so that all has to end with an error.
  if (network_.one_in(2)) {
    agenda_.add(node.engine.options.peer_timeout + network_.within(keepalive),
                [this] { weather_.clear(); });
  }
}

// Nodes that have lost each other can start afresh.
void Scenario::renew_bonds() {
  std::vector<std::array<Node*, 2>> estranged;
  for (const Bond& bond : bonds_) {
    const auto& [one, other] = bond.parties;
    if (one.node == nullptr || other.node == nullptr || (one.well() && other.well())) continue;
    // Two that have removed each other may hear of a gap only at their next handshake, which
    // Estrangement checks.
    if (one.fate == Fate::removed && other.fate == Fate::removed) continue;
    estranged.push_back({one.node, other.node});
  }
  if (estranged.empty()) return;
  story_.write(LogLevel::info, "nodes that had lost each other start afresh");
  storm_ = 2ms;
  const auto hear_of_gap = [](Node& node, const Node& other) {
    engine::tell_of_gap(*node.engine.peers.find(node.add(other)));
  };
  for (const auto& [one, other] : estranged) {
    hear_of_gap(*one, *other);
    hear_of_gap(*other, *one);
    bind(*one, *other);
  }
  finish_traffic();
  pass(1ms);  // a notification counts as sent once it lies in a ring
  await_rest();
}

}  // namespace polyrail::sim
