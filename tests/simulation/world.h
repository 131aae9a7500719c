// Real engines on a simulated network, stepped in virtual time.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "engine/engine.h"
#include "models/sim_rail.h"

namespace polyrail::sim {

struct NodeOptions {
  Duration peer_timeout = std::chrono::seconds(10);
  std::uint64_t eager_credit = 64 << 10;
  wire::Versions versions{};
  std::uint64_t features = wire::feature::all;
};

class Node : Pinned {
 public:
  Node(Network& network, std::uint64_t identity, const NodeOptions& options);

  [[nodiscard]] std::vector<std::byte> address() const;
  Peer add(const Node& other);
  Request send(Peer to, Tag tag, std::span<const Bytes> parts, const SendOptions& options = {});
  Request send(Peer to, Tag tag, Bytes buffer, const SendOptions& options = {});
  Request receive(Peer from, Tag tag, Bytes buffer, const ReceiveOptions& options = {});
  [[nodiscard]] Status status(Peer peer) const;
  [[nodiscard]] std::string detail(Peer peer) const;
  [[nodiscard]] std::uint64_t links() const;

  void step(Time now);

  bool stopped = false;
  std::deque<Completion> completions;
  const Log log{LogLevel::off};
  memory::RegionTable regions;
  SimRail rail;
  engine::Engine engine;
};

class World {
 public:
  explicit World(std::uint64_t seed, std::size_t cables = 2) : network(seed, cables) {}

  Node& add_node(const NodeOptions& options = {});
  void crash(const Node& node);

  void step();
  void run_for(Duration time);
  // False if `done` still does not hold after `limit` of virtual time.
  bool run_until(const std::function<bool()>& done, Duration limit = std::chrono::seconds(5));
  // The node's next completion, or one with the status timed_out.
  Completion next_completion(Node& node, Duration limit = std::chrono::seconds(5));

  Network network;

 private:
  std::vector<std::unique_ptr<Node>> nodes_;
  Duration stride_{};
};

}  // namespace polyrail::sim
