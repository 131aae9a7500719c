// Real engines on a simulated network, in virtual time. As in the runtime, an engine sleeps until
// a rail or a deadline wakes it, so a wake-up that it forgets shows as a hang.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "engine/progress.h"
#include "models/sim_rail.h"

namespace polyrail::sim {

struct NodeOptions {
  Duration peer_timeout = std::chrono::seconds(10);
  std::uint64_t eager_credit = 64 << 10;
  std::uint64_t fetch_unmatched = 0;
  std::uint64_t stash_limit = UINT64_MAX;
  Duration clock_ahead{};             // of the network's
  int buffers_node = rail::any_node;  // the NUMA node of all its memory
  LogLevel log = LogLevel::off;
};

class Node : Immovable {
 public:
  Node(Network& network, std::uint64_t identity, const NodeOptions& options);

  [[nodiscard]] std::vector<std::byte> address() const;
  Peer add(const Node& other);
  Request send(Peer to, Tag tag, std::span<const Bytes> parts, const SendOptions& options = {});
  Request send(Peer to, Tag tag, Bytes buffer, const SendOptions& options = {});
  Request receive(Peer from, Tag tag, Bytes buffer, const ReceiveOptions& options = {});
  [[nodiscard]] Status status(Peer peer) const;
  [[nodiscard]] std::string detail(Peer peer) const;
  [[nodiscard]] std::uint64_t identity() const { return engine.options.info.identity; }
  [[nodiscard]] engine::Channel* channel_to(std::uint64_t identity) const;
  [[nodiscard]] const rail::Traffic& traffic(std::size_t cable) const;
  // Over all cables.
  [[nodiscard]] std::uint64_t total(std::uint64_t rail::Traffic::* count) const;

  // The time on its own clock.
  [[nodiscard]] Time clock() const { return network_.now() + clock_ahead_; }

  // To follow every call of the engine from outside a step.
  void settle();
  [[nodiscard]] Time next_wake();
  void step();

  bool stopped = false;
  bool takes_completions = true;  // and events
  std::deque<Completion> completions;
  std::vector<Event> events;
  Host& host;
  const Log log;
  memory::RegionTable regions;
  std::vector<std::unique_ptr<SimRail>> rails;  // by kind
  engine::Engine engine;

 private:
  Network& network_;
  Duration clock_ahead_;
  bool awake_ = false;
};

// Whether each has a channel to the other, and both know the other's.
[[nodiscard]] bool in_touch(const Node& one, const Node& other);

class World {
 public:
  explicit World(std::uint64_t seed) : network(seed) {}

  Node& add_node(const NodeOptions& options = {});
  void crash(const Node& node);

  [[nodiscard]] const std::vector<std::unique_ptr<Node>>& nodes() const { return nodes_; }

  // Goes on to when the next node wakes, but no further than `limit`.
  void step(Time limit);
  void run_for(Duration time);
  // False if FIN still does not hold after `limit` of virtual time.
  bool run_until(const std::function<bool()>& done, Duration limit = std::chrono::seconds(5));
  // The node's next completion, or one with the status timed_out.
  Completion next_completion(Node& node, Duration limit = std::chrono::seconds(5));

  Network network;
  Duration tick = std::chrono::microseconds(10);  // what a pass takes

 private:
  std::vector<std::unique_ptr<Node>> nodes_;
};

}  // namespace polyrail::sim
