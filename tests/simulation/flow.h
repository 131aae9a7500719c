// Seeded traffic from one node to another that checks itself, and what may excuse its errors.
#pragma once

#include <cstdint>

#include "simulation/world.h"

namespace polyrail::sim {

// One of two nodes that talk, and what the scenario has done to it.
struct Party {
  enum class Fate : std::uint8_t {
    well,
    cut_off,  // from the other, for longer than the peer timeout
    removed,  // it has removed the other
    closed,   // or is closing
    crashed,
  };

  [[nodiscard]] bool well() const { return fate == Fate::well; }
  [[nodiscard]] bool may_post() const { return fate <= Fate::cut_off; }

  Node* node = nullptr;  // null once it has gone
  std::uint64_t identity = 0;
  Fate fate = Fate::well;
  bool behind_firewall = false;
  bool withdrew = false;  // it has removed the other, whatever became of it later
};

class Flow;

// The context of every operation, and the value of every notification.
struct Ticket {
  Flow* flow = nullptr;
  std::size_t number = 0;
};

class Flow : Immovable {
 public:
  virtual ~Flow() = default;

  // Posts a few operations, or none. Returns whether any are left to post.
  virtual bool post_some() = 0;
  // Cuts something short, if it can.
  virtual void meddle() = 0;
  virtual void on_completion(const Completion& completion, std::size_t number) = 0;
  // What it waits for, in words. Null once all that can still end has ended.
  [[nodiscard]] virtual const char* awaited() const = 0;
  // Once it is done, and late frames have had their time.
  virtual void check_afterwards() const = 0;

 protected:
  Flow(Network& network, const Party& from, const Party& to)
      : network_(network), from_(from), to_(to) {}

  // Whether the fates of the two explain why an operation of `own` has failed so.
  [[nodiscard]] bool excuses(const Party& own, Status status) const;
  // One of the last few of `count`, which is not 0.
  [[nodiscard]] std::size_t pick_recent(std::size_t count) const;

  Network& network_;
  const Party& from_;
  const Party& to_;
};

// Gives `too_late` for one that has ended.
Status cancel(Node& node, Request request, bool force);
// Hands each completion of the node to its flow.
void take_completions(Node& node);

}  // namespace polyrail::sim
