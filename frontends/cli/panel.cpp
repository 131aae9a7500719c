// The only file that speaks to a terminal in escape sequences.
#include "panel.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <span>
#include <string_view>

#include "base/printable.h"
#include "text.h"

namespace polyrail::cli {
namespace {

constexpr std::string_view erase_below = "\r\033[J";

// A terminal that has gone away is no reason to end a run.
void show(std::string_view text) {
  [[maybe_unused]] const auto written = write(STDERR_FILENO, text.data(), text.size());
}

void erase_and_die(int number) {
  show(erase_below);
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

bool Panel::is_possible() {
  const char* const kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view{kind} != "dumb");
}

Panel::Panel() {
  for (const int number : {SIGINT, SIGTERM}) {
    if (std::signal(number, erase_and_die) == SIG_IGN) std::signal(number, SIG_IGN);
  }
}

void Panel::draw(const std::vector<std::string>& lines) {
  winsize screen{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &screen) != 0 || screen.ws_row == 0 || screen.ws_col == 0) {
    screen.ws_row = 24;
    screen.ws_col = 80;
  }
  show(drawing_of(lines, screen.ws_row, screen.ws_col));
  drawn_ = true;
}

void Panel::erase() {
  if (drawn_) show(erase_below);
  drawn_ = false;
}

std::string drawing_of(const std::vector<std::string>& lines, std::size_t rows,
                       std::size_t columns) {
  // A line that wrapped, or scrolled out of sight, would put the cursor back in the wrong place.
  const auto shown = std::span{lines}.first(std::min(lines.size(), rows - 1));
  std::string drawing{erase_below};
  for (const std::string& line : shown) {
    // No character takes more columns than bytes, so the line is cut by bytes, between characters.
    const std::string text = printable(line);
    std::size_t end = std::min(text.size(), columns - 1);
    while ((static_cast<unsigned char>(text[end]) & 0xc0U) == 0x80) --end;
    drawing += '\n' + text.substr(0, end);
  }
  if (!shown.empty()) drawing += fmt::format("\r\033[{}A", shown.size());
  return drawing;
}

}  // namespace polyrail::cli
