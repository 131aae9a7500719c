// All that one seed stands for: nodes, their traffic, the weather, and what befalls the nodes.
// run() throws Broken at the first promise that is not kept.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "simulation/flow.h"
#include "simulation/weather.h"

namespace polyrail::sim {

// Over rings there is no weather, since shared memory cannot fail apart from its peer.
enum class Medium : std::uint8_t { cables, rings };

class Scenario : Immovable {
 public:
  Scenario(std::uint64_t seed, LogLevel log, Medium medium = Medium::cables);

  void run();

  [[nodiscard]] const Network& network() const { return network_; }
  // How many operations have ended with each status.
  std::map<Status, std::uint64_t> endings;

 private:
  // Two nodes that talk.
  struct Bond {
    std::array<Party, 2> parties;
    std::vector<std::unique_ptr<Flow>> flows;

    [[nodiscard]] bool in_touch() const;
    [[nodiscard]] const char* awaited() const;
  };

  // scenario.cpp
  Node& add_node();
  void bind(Node& one, Node& other);
  void drive(Flow& flow, Duration pause);
  void step(Time limit);
  void await(const std::function<const char*()>& awaited, Duration limit);
  void pass(Duration time);
  void finish_traffic();
  void await_rest();
  void close_all();

  // calamities.cpp
  void plan_calamities();
  Node* pick_node();
  [[nodiscard]] Node* find_node(std::uint64_t identity) const;
  void stop(Node& node);
  void crash(Node& node);
  void close(Node& node);
  void bury_closed();
  void remove(Node& node);
  void cut_off(Node& node);
  void renew_bonds();
  // Visits the node's own party in each of its bonds, and the other.
  void for_each_party(const Node& node, const std::function<void(Party&, Party&)>& visit);

  // First, since the nodes may use the flows' memory until they go.
  std::deque<Bond> bonds_;
  World world_;
  Network& network_;
  LogLevel log_;
  Medium medium_;
  Log story_;
  Agenda agenda_;
  Weather weather_;
  Duration storm_{};            // traffic is spread over it
  std::size_t operations_ = 0;  // the most of one flow
  bool meddling_ = false;
  bool firewall_ = false;  // in front of the first node, which can dial but not be dialled
  bool newcomers_ = false;
  std::vector<Node*> closing_;
  std::uint64_t streams_ = 0;
  std::uint64_t steps_ = 0;
};

}  // namespace polyrail::sim
