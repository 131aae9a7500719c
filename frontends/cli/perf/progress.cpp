// Takes the samples, and hands them out.
#include "perf/progress.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "text.h"

namespace polyrail::cli {
namespace {

constexpr std::chrono::milliseconds sample_interval{50};

}  // namespace

Progress::Progress(Side& side, const Round& round, const Limit& limit, const Observers& observers)
    : side_(&side),
      round_(round),
      limit_(limit),
      observers_(observers),
      observed_(observers.view != nullptr || observers.trace != nullptr) {
  if (!observed_) return;
  rails_at_start_ = rail_use(side.endpoint().traffic());
  sample_if_due(start_);
  side.while_waiting([this] { sample_if_due(Clock::now()); });
}

Progress::~Progress() {
  side_->while_waiting({});
  if (observers_.view != nullptr) observers_.view->clear();
}

void Progress::finish(std::uint64_t iterations) {
  due_ = start_;
  update(iterations);
  side_->while_waiting({});
}

void Progress::advance(std::uint64_t iterations) {
  const auto now = Clock::now();
  longest_stall_ = std::max(longest_stall_, now - std::exchange(advanced_, now));
  iterations_ = iterations;
  sample_if_due(now);
}

void Progress::sample_if_due(Clock::time_point now) {
  if (now < due_) return;
  const auto elapsed = now - start_;
  // Samples are due on a grid, so that lateness does not add up.
  due_ = now + sample_interval - elapsed % sample_interval;
  const std::uint64_t messages = round_.test == Test::latency ? 2 * iterations_ : iterations_;
  const Sample sample{.time = now,
                      .elapsed = elapsed,
                      .size = round_.size,
                      .bytes_delivered = messages * round_.bytes(),
                      .longest_stall = std::max(std::exchange(longest_stall_, {}), now - advanced_),
                      .rails = since(rails_at_start_, rail_use(side_->endpoint().traffic()))};
  if (observers_.trace != nullptr) observers_.trace->write(sample);
  if (observers_.view == nullptr) return;
  for (const Event& event : side_->events()) observers_.view->add(event);
  observers_.view->show(title(elapsed), sample);
}

std::string Progress::title(std::chrono::nanoseconds elapsed) const {
  const double done =
      std::max(static_cast<double>(iterations_) / static_cast<double>(limit_.iterations),
               static_cast<double>(elapsed.count()) / static_cast<double>(limit_.time.count()));
  return fmt::format("{} {}: {:.0f}%", round_.is_warm_up() ? "warming up" : "measuring",
                     format_size(round_.size), 100 * std::min(done, 1.0));
}

}  // namespace polyrail::cli
