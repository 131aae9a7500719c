// Counts the endpoints that are open or have carried bytes, in both libraries of `polyrail run`.
// The preloaded one owns the count, and warns of a program that ends with none: see ucp/unused.cpp.
#pragma once

#include <polyrail/endpoint.h>

#include <algorithm>
#include <exception>

// It is weak because the provider also runs without the preloaded library.
extern "C" [[gnu::weak, gnu::visibility("default")]] void polyrail_count_endpoints(int change);

namespace polyrail::frontends {

inline void note_opened() noexcept {
  if (polyrail_count_endpoints != nullptr) polyrail_count_endpoints(1);
}

inline void note_closed(const Endpoint& endpoint) noexcept {
  const auto is_unused = [](const RailTraffic& rail) {
    return rail.name == "self" || (rail.bytes_sent == 0 && rail.bytes_received == 0);
  };
  try {
    if (polyrail_count_endpoints != nullptr && std::ranges::all_of(endpoint.traffic(), is_unused)) {
      polyrail_count_endpoints(-1);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): in doubt, nobody is warned.
  }
}

}  // namespace polyrail::frontends
