// What is to happen to a simulated world, and when.
#pragma once

#include <functional>
#include <map>

#include "models/sim_network.h"

namespace polyrail::sim {

class Agenda {
 public:
  explicit Agenda(const Network& network) : network_(network) {}

  void add(Duration from_now, std::function<void()> action) {
    actions_.emplace(network_.now() + from_now, std::move(action));
  }
  [[nodiscard]] Time next() const { return actions_.empty() ? never : actions_.begin()->first; }
  void run_due() {
    while (next() <= network_.now()) actions_.extract(actions_.begin()).mapped()();
  }

 private:
  const Network& network_;
  std::multimap<Time, std::function<void()>> actions_;
};

}  // namespace polyrail::sim
