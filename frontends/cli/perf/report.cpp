// Formats the table. Its widths are fixed, because each row is printed as soon as it is measured.
#include "perf/report.h"

#include <fmt/core.h>

#include <cstdint>
#include <string_view>

#include "text.h"

namespace polyrail::cli {
namespace {

std::string line(Test test, std::string_view size, std::string_view latency, std::string_view rate,
                 std::string_view bandwidth, std::string_view stall, std::string_view method,
                 std::string_view rails) {
  return fmt::format("{:>12}{}{:>14}{:>12}{:>15}  {:<8}{}\n", size,
                     test == Test::latency ? fmt::format("{:>10}", latency) : "", rate, bandwidth,
                     stall, method, rails);
}

// Names the rails that carried the payload, with their shares if there are several, and any that
// failed.
std::string rail_shares(const Result& result) {
  const std::uint64_t total = total_bytes(result.rails);
  std::string text;
  for (const RailUse& rail : result.rails) {
    const bool failed = rail.state == RailState::suspect || rail.state == RailState::down;
    const bool used = total == 0 ? rail.state == RailState::up : rail.bytes != 0;
    if (!used && !failed) continue;
    text += (text.empty() ? "" : ", ") + rail.name;
    if (rail.bytes != total) {
      text += fmt::format(" {:.0f}%",
                          100 * static_cast<double>(rail.bytes) / static_cast<double>(total));
    }
    if (failed) text += fmt::format(" ({})", name_of(rail.state));
  }
  return text;
}

std::string title(const Plan& plan) {
  if (plan.test == Test::latency) return "Latency: half the mean round trip";
  if (plan.test == Test::bandwidth)
    return fmt::format("Bandwidth: one way, window {}", plan.window);
  std::string what = plan.test == Test::write ? "Write:" : "Read:";
  if (plan.test == Test::pages) what = fmt::format("Pages: {} shuffled in each write,", plan.pages);
  if (plan.test == Test::atomic) what = "Atomic: fetch-and-add,";
  return fmt::format("{} window {}, target {}", what, plan.window,
                     plan.idle_target ? "idle" : "polling");
}

const char* memory_note(Source memory) {
  if (memory == Source::cuda) return ", GPU memory";
  return memory == Source::shared ? ", shared memory" : "";
}

const char* rate_unit(Test test) {
  if (test == Test::pages) return "page/s";
  return is_one_sided(test) ? "op/s" : "msg/s";
}

}  // namespace

std::string table_heading(const Plan& plan) {
  return fmt::format(
      "{}{}{}\n{}", title(plan), memory_note(plan.memory),
      plan.verify ? ", every byte verified" : "",
      line(plan.test, "size", "latency", "rate", "bandwidth", "longest stall", "method", "rails"));
}

std::string table_row(const Result& result, const Path& path) {
  return line(result.test, format_size(result.size),
              format_nanoseconds(result.nanoseconds_per_message()),
              format_scaled(result.messages_per_second(), rate_unit(result.test)),
              format_scaled(result.bytes_per_second(), "B/s"),
              format_nanoseconds(static_cast<double>(result.timing.longest_stall.count())),
              path.status == Status::ok ? path.method : "unknown", rail_shares(result));
}

}  // namespace polyrail::cli
