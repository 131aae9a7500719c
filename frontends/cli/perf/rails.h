// What each rail has carried in a round, and the state of its links.
#pragma once

#include <polyrail/insight.h>

#include <cstdint>
#include <string>
#include <vector>

namespace polyrail::cli {

enum class RailState : std::uint8_t {
  idle,     // it has no link, and has lost none
  up,       // it has a healthy link
  suspect,  // all its links have fallen silent
  down,     // it has lost all its links
};

const char* name_of(RailState state);

struct RailUse {
  std::string name;
  std::uint64_t bytes = 0;  // payload in both directions
  RailState state = RailState::idle;
};

// Gives what each rail has carried since the endpoint opened.
std::vector<RailUse> rail_use(const std::vector<RailTraffic>& traffic);
// Gives `now`, less the bytes that `before` had.
std::vector<RailUse> since(const std::vector<RailUse>& before, std::vector<RailUse> now);
std::uint64_t total_bytes(const std::vector<RailUse>& rails);

}  // namespace polyrail::cli
