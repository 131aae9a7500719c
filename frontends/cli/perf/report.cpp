// Formats the table. Its widths are fixed, because each row is printed as soon as it is measured.
#include "perf/report.h"

#include <fmt/core.h>

#include <cstdint>
#include <string_view>

#include "text.h"

namespace polyrail::cli {
namespace {

std::string line(Test test, std::string_view size, std::string_view latency, std::string_view rate,
                 std::string_view bandwidth, std::string_view stall, std::string_view rails) {
  return fmt::format("{:>12}{}{:>14}{:>12}{:>15}  {}\n", size,
                     test == Test::latency ? fmt::format("{:>10}", latency) : "", rate, bandwidth,
                     stall, rails);
}

// The rails that carried the payload, with their shares if there are several.
std::string rail_shares(const Result& result) {
  std::uint64_t total = 0;
  for (const RailUse& rail : result.rails) total += rail.bytes;
  std::string text;
  for (const RailUse& rail : result.rails) {
    if (total == 0 ? !rail.up : rail.bytes == 0) continue;
    text += (text.empty() ? "" : ", ") + rail.name;
    if (rail.bytes == total) continue;
    text +=
        fmt::format(" {:.0f}%", 100 * static_cast<double>(rail.bytes) / static_cast<double>(total));
  }
  return text;
}

}  // namespace

std::string table_heading(const Plan& plan) {
  const std::string title = plan.test == Test::latency
                                ? "Latency: half the mean round trip"
                                : fmt::format("Bandwidth: one way, window {}", plan.window);
  return fmt::format(
      "{}{}\n{}", title, plan.verify ? ", every byte verified" : "",
      line(plan.test, "size", "latency", "rate", "bandwidth", "longest stall", "rails"));
}

std::string table_row(const Result& result) {
  return line(result.test, format_size(result.size),
              format_nanoseconds(result.nanoseconds_per_message()),
              format_scaled(result.messages_per_second(), "msg/s"),
              format_scaled(result.bytes_per_second(), "B/s"),
              format_nanoseconds(static_cast<double>(result.timing.longest_stall.count())),
              rail_shares(result));
}

}  // namespace polyrail::cli
