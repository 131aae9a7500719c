// A line on stderr that says how far a round has come, if stderr is a terminal.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "perf/plan.h"

namespace polyrail::cli {

class Progress {
 public:
  Progress(std::string label, const Limit& limit);
  // Erases the line.
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  Progress(Progress&&) = delete;
  Progress& operator=(Progress&&) = delete;

  void update(std::uint64_t iterations, std::chrono::nanoseconds elapsed) {
    if (elapsed >= next_draw_) draw(iterations, elapsed);
  }

 private:
  void draw(std::uint64_t iterations, std::chrono::nanoseconds elapsed);

  std::string label_;
  Limit limit_;
  bool on_terminal_;
  std::chrono::nanoseconds next_draw_ = std::chrono::nanoseconds::max();
};

}  // namespace polyrail::cli
