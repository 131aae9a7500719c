// What a terminal shows while a round runs: how far it has come, each rail, and the latest events.
#pragma once

#include <polyrail/insight.h>

#include <chrono>
#include <deque>
#include <optional>
#include <string>

#include "panel.h"
#include "perf/sample.h"

namespace polyrail::cli {

class LiveView {
 public:
  // An event is kept for later rounds too.
  void add(const Event& event);
  // Redraws, unless it has just done so.
  void show(const std::string& title, const Sample& sample);
  // Ends a round.
  void clear();

 private:
  Panel panel_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::optional<Sample> shown_;
  std::deque<std::string> events_;
};

// Gives a line for each rail that has had a link, with its share and rate between the two samples.
std::vector<std::string> rail_lines(const Sample& before, const Sample& now);

}  // namespace polyrail::cli
