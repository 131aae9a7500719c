#include "simulation/world.h"

#include <algorithm>

#include "engine/core/completions.h"
#include "engine/lifecycle.h"
#include "engine/post_receive.h"
#include "engine/post_send.h"
#include "engine/stream/gaps.h"
#include "simulation/check.h"

namespace polyrail::sim {
namespace {

std::vector<std::unique_ptr<SimRail>> make_rails(Network& network, std::uint64_t identity) {
  std::vector<std::unique_ptr<SimRail>> rails(network.fabric.kinds.size());
  for (std::size_t kind = 0; kind < rails.size(); ++kind) {
    rails[kind] = std::make_unique<SimRail>(network, identity, kind);
  }
  return rails;
}

engine::Options options_for(const std::vector<std::unique_ptr<SimRail>>& rails,
                            std::uint64_t identity, const NodeOptions& given) {
  engine::Options options;
  options.info.identity = identity;
  options.info.secret.fill(static_cast<std::byte>(identity));
  for (const auto& rail : rails) options.rails.push_back(rail.get());
  options.peer_timeout = given.peer_timeout;
  options.eager_credit = given.eager_credit;
  options.fetch_unmatched = given.fetch_unmatched;
  options.stash_limit = given.stash_limit;
  options.info.host = load<wire::HostId>(std::as_bytes(std::span(&identity, 1)).data());
  store(options.nonce_seed.data(), identity);
  options.node_of = [node = given.buffers_node](const std::byte* /*buffer*/) { return node; };
  return options;
}

}  // namespace

Node::Node(Network& network, std::uint64_t identity, const NodeOptions& options)
    : host(network.host(identity)),
      log(options.log),
      rails(make_rails(network, identity)),
      engine(options_for(rails, identity, options), log, regions),
      network_(network),
      clock_ahead_(options.clock_ahead) {
  engine.options.clock = [this] { return clock(); };
  engine.now = clock();
}

std::vector<std::byte> Node::address() const { return wire::encode(engine.options.info); }

Peer Node::add(const Node& other) { return engine::add_peer(engine, other.address()); }

Request Node::send(Peer to, Tag tag, std::span<const Bytes> parts, const SendOptions& options) {
  if (parts.size() == 1) return send(to, tag, parts[0], options);
  const Request request = engine::queue_send(engine, to, tag, parts, options);
  settle();
  return request;
}

Request Node::send(Peer to, Tag tag, Bytes buffer, const SendOptions& options) {
  const Request request = engine::post_send<Request>(engine::DirectCaller{&engine},
                                                     engine::word_of(to), tag, buffer, options);
  awake_ = true;
  return request;
}

Request Node::receive(Peer from, Tag tag, Bytes buffer, const ReceiveOptions& options) {
  const Request request = engine::post_receive(engine::DirectCaller{&engine}, engine::word_of(from),
                                               tag, buffer, options);
  settle();
  return request;
}

Status Node::status(Peer peer) const { return engine.peers.find(peer)->status; }

std::string Node::detail(Peer peer) const {
  const auto& detail = engine.peers.find(peer)->detail;
  return detail ? *detail : "";
}

engine::Channel* Node::channel_to(std::uint64_t identity) const {
  const engine::PeerRecord* const record = engine.peers.find_identity(identity);
  return record != nullptr ? record->channel.get() : nullptr;
}

const rail::Traffic& Node::traffic(std::size_t cable) const {
  return rails[network_.fabric.cables[cable].kind]->traffic.at(cable);
}

std::uint64_t Node::total(std::uint64_t rail::Traffic::* count) const {
  std::uint64_t sum = 0;
  for (std::size_t cable = 0; cable < network_.cables(); ++cable) sum += traffic(cable).*count;
  return sum;
}

void Node::settle() {
  engine::settle(engine);
  awake_ = true;
}

Time Node::next_wake() {
  if (stopped) return never;
  if (awake_) return {};
  Time next = engine::next_deadline(engine);
  if (next != never) next -= clock_ahead_;
  for (const auto& rail : rails) next = std::min(next, rail->arm(network_.now()));
  return next;
}

// As in Endpoint::poll(), completions go straight into an array where they can.
void Node::step() {
  std::array<Completion, 8> output;
  const auto take = [&] {
    const std::uint32_t count = engine::close_output(engine);
    completions.insert(completions.end(), output.begin(), output.begin() + count);
    return count == output.size();
  };
  if (takes_completions) engine::open_output(engine, output);
  awake_ = engine::progress(engine, output.size());
  if (engine::next_deadline(engine) <= engine.now) {
    engine::run_timers(engine);
    awake_ = engine::progress(engine, output.size());
  }
  engine.deferred = false;  // what an idle pass leaves has to wake us by itself
  if (!takes_completions) return;
  if (!engine.events.empty()) std::ranges::move(take_events(engine), std::back_inserter(events));
  while (take()) engine::open_output(engine, output);
  awake_ |= engine.deferred;
}

bool in_touch(const Node& one, const Node& other) {
  const engine::Channel* const ours = one.channel_to(other.identity());
  const engine::Channel* const theirs = other.channel_to(one.identity());
  return ours != nullptr && theirs != nullptr && ours->wireup.was_up && theirs->wireup.was_up &&
         ours->wireup.peer_incarnation == theirs->incarnation &&
         theirs->wireup.peer_incarnation == ours->incarnation;
}

Node& World::add_node(const NodeOptions& options) {
  const std::uint64_t identity = 1 + network.below(UINT64_MAX - 1);
  return *nodes_.emplace_back(std::make_unique<Node>(network, identity, options));
}

void World::crash(const Node& node) {
  std::erase_if(nodes_, [&](const auto& each) { return each.get() == &node; });
}

void World::step(Time limit) {
  for (const auto& node : nodes_) limit = std::min(limit, node->next_wake());
  network.advance(std::max(limit - network.now(), tick));
  for (const auto& node : nodes_) {
    node->engine.now = node->clock();
    if (node->next_wake() <= network.now()) node->step();
  }
  check(network.misuse.empty(), "the rail interface was misused: {}", network.misuse);
}

void World::run_for(Duration time) {
  run_until([] { return false; }, time);
}

bool World::run_until(const std::function<bool()>& done, Duration limit) {
  const Time end = network.now() + limit;
  while (!done()) {
    if (network.now() >= end) return false;
    step(end);
  }
  return true;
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
