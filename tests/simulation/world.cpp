#include "simulation/world.h"

#include <algorithm>

#include "engine/completions.h"
#include "engine/dialling.h"
#include "engine/receiving.h"
#include "engine/sending.h"

namespace polyrail::sim {
namespace {

using std::chrono::microseconds;

engine::Options options_for(SimRail& rail, std::uint64_t identity, const NodeOptions& options) {
  wire::Card card{.identity = identity, .ips = {}};
  card.secret.fill(static_cast<std::byte>(identity));
  return {.card = card,
          .rails = {&rail},
          .peer_timeout = options.peer_timeout,
          .eager_credit = options.eager_credit,
          .versions = options.versions,
          .features = options.features};
}

}  // namespace

Node::Node(Network& network, std::uint64_t identity, const NodeOptions& options)
    : rail(network, identity), engine(options_for(rail, identity, options), log, regions) {
  engine.now = network.now();
}

std::vector<std::byte> Node::address() const { return wire::encode(engine.options.card); }

Peer Node::add(const Node& other) { return engine::add_peer(engine, other.address()); }

Request Node::send(Peer to, Tag tag, std::span<const Bytes> parts, const SendOptions& options) {
  const Request request = engine::queue_send(engine, to, tag, parts, options);
  engine.settle();
  return request;
}

Request Node::send(Peer to, Tag tag, Bytes buffer, const SendOptions& options) {
  return send(to, tag, std::span(&buffer, 1), options);
}

Request Node::receive(Peer from, Tag tag, Bytes buffer, const ReceiveOptions& options) {
  const Request request = engine::post_receive(engine, from, tag, {.buffer = buffer}, options);
  engine.settle();
  return request;
}

Status Node::status(Peer peer) const { return engine.peers.find(peer)->status; }

std::string Node::detail(Peer peer) const {
  const auto& detail = engine.peers.find(peer)->detail;
  return detail ? *detail : "";
}

std::uint64_t Node::links() const {
  std::uint64_t total = 0;
  for (const rail::Traffic& traffic : rail.traffic) total += traffic.links;
  return total;
}

void Node::step(Time now) {
  if (stopped) return;
  engine.now = now;
  engine.progress(8);
  if (engine.next_deadline() <= now) {
    engine.run_timers();
    engine.progress(8);
  }
  for (Completion taken;; completions.push_back(taken)) {
    engine::open_tray(engine, {&taken, 1});
    if (engine::close_tray(engine) == 0) return;
  }
}

Node& World::add_node(const NodeOptions& options) {
  const std::uint64_t identity = 1 + network.below(UINT64_MAX - 1);
  return *nodes_.emplace_back(std::make_unique<Node>(network, identity, options));
}

void World::crash(const Node& node) {
  std::erase_if(nodes_, [&](const auto& each) { return each.get() == &node; });
}

void World::step() {
  network.advance(microseconds(20) + stride_);
  for (const auto& node : nodes_) node->step(network.now());
}

void World::run_for(Duration time) {
  run_until([] { return false; }, time);
}

// The steps grow, so that a wait of seconds is quick to simulate.
bool World::run_until(const std::function<bool()>& done, Duration limit) {
  const Time start = network.now();
  while (!done() && network.now() - start < limit) {
    stride_ = std::min<Duration>((network.now() - start) / 200, microseconds(2000));
    step();
  }
  stride_ = {};
  return done();
}

Completion World::next_completion(Node& node, Duration limit) {
  if (!run_until([&] { return !node.completions.empty(); }, limit)) {
    return {.status = Status::timed_out};
  }
  const Completion completion = node.completions.front();
  node.completions.pop_front();
  return completion;
}

}  // namespace polyrail::sim
