// Words the live view's lines.
#include "perf/live_view.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "text.h"

namespace polyrail::cli {
namespace {

using Seconds = std::chrono::duration<double>;

// Drawing happens while the clock runs, and rates over less time would only flicker.
constexpr std::chrono::milliseconds least_draw_interval{180};
constexpr std::size_t events_shown = 6;
constexpr std::size_t bar_columns = 20;

// Gives null for a kind of event that says nothing of a link.
const char* state_after(EventKind kind) {
  if (kind == EventKind::link_up) return name_of(RailState::up);
  if (kind == EventKind::link_suspect) return name_of(RailState::suspect);
  return kind == EventKind::link_down ? name_of(RailState::down) : nullptr;
}

}  // namespace

void LiveView::add(const Event& event) {
  const char* const state = state_after(event.kind);
  if (state == nullptr) return;
  if (events_.size() == events_shown) events_.pop_front();
  events_.push_back(fmt::format("{:7.2f} s  {} is {}{}{}",
                                std::max(Seconds{event.time - start_}.count(), 0.0), event.rail,
                                state, event.detail.empty() ? "" : ": ", event.detail));
}

void LiveView::show(const std::string& title, const Sample& sample) {
  if (shown_ && sample.time - shown_->time < least_draw_interval) return;
  std::vector<std::string> lines = rail_lines(shown_.value_or(sample), sample);
  lines.insert(lines.begin(), title);
  lines.insert(lines.end(), events_.begin(), events_.end());
  panel_.draw(lines);
  shown_ = sample;
}

void LiveView::clear() {
  panel_.erase();
  shown_.reset();
}

std::vector<std::string> rail_lines(const Sample& before, const Sample& now) {
  std::vector<RailUse> rails = since(before.rails, now.rails);
  std::erase_if(rails, [](const RailUse& rail) { return rail.state == RailState::idle; });
  std::size_t name_columns = 0;
  for (const RailUse& rail : rails) name_columns = std::max(name_columns, rail.name.size());
  const auto total = static_cast<double>(total_bytes(rails));
  const double seconds = Seconds{now.time - before.time}.count();

  std::vector<std::string> lines;
  for (const RailUse& rail : rails) {
    const auto bytes = static_cast<double>(rail.bytes);
    const double share = bytes == 0 ? 0 : bytes / total;
    const std::string bar(static_cast<std::size_t>(std::lround(share * bar_columns)), '#');
    lines.push_back(fmt::format(
        "  {:<{}}  [{:<{}}] {:3.0f}% {:>10}  {}", rail.name, name_columns, bar, bar_columns,
        100 * share, format_scaled(bytes == 0 ? 0 : bytes / seconds, "B/s"), name_of(rail.state)));
  }
  return lines;
}

}  // namespace polyrail::cli
