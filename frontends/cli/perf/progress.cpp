// Draws and erases the progress line.
#include "perf/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <utility>

namespace polyrail::cli {
namespace {

// Drawing happens while the clock runs, so it is rare.
constexpr std::chrono::milliseconds draw_interval{250};
constexpr const char* erase_line = "\r\033[K";

}  // namespace

Progress::Progress(std::string label, const Limit& limit)
    : label_(std::move(label)), limit_(limit), on_terminal_(isatty(STDERR_FILENO) == 1) {
  if (on_terminal_) draw(0, {});
}

Progress::~Progress() {
  if (on_terminal_) std::cerr << erase_line;
}

void Progress::draw(std::uint64_t iterations, std::chrono::nanoseconds elapsed) {
  const double done =
      std::max(static_cast<double>(iterations) / static_cast<double>(limit_.iterations),
               static_cast<double>(elapsed.count()) / static_cast<double>(limit_.time.count()));
  std::cerr << fmt::format("{}{}: {:.0f}%", erase_line, label_, 100 * std::min(done, 1.0));
  next_draw_ = elapsed + draw_interval;
}

}  // namespace polyrail::cli
