// Reduces the library's counters to what perf reports.
#include "perf/rails.h"

#include <algorithm>
#include <array>

namespace polyrail::cli {
namespace {

RailState state_of(const RailTraffic& rail) {
  if (rail.links == 0) return rail.lost_links == 0 ? RailState::idle : RailState::down;
  return rail.suspect_links < rail.links ? RailState::up : RailState::suspect;
}

}  // namespace

const char* name_of(RailState state) {
  constexpr std::array names{"idle", "up", "suspect", "down"};
  return names.at(static_cast<std::size_t>(state));
}

std::vector<RailUse> rail_use(const std::vector<RailTraffic>& traffic) {
  std::vector<RailUse> rails;
  rails.reserve(traffic.size());
  for (const RailTraffic& rail : traffic) {
    rails.push_back({.name = rail.name,
                     .bytes = rail.bytes_sent + rail.bytes_received,
                     .state = state_of(rail)});
  }
  return rails;
}

std::vector<RailUse> since(const std::vector<RailUse>& before, std::vector<RailUse> now) {
  for (RailUse& rail : now) {
    const auto earlier = std::ranges::find(before, rail.name, &RailUse::name);
    if (earlier != before.end()) rail.bytes -= earlier->bytes;
  }
  return now;
}

std::uint64_t total_bytes(const std::vector<RailUse>& rails) {
  std::uint64_t total = 0;
  for (const RailUse& rail : rails) total += rail.bytes;
  return total;
}

}  // namespace polyrail::cli
