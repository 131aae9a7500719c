// Where a rank of an MPI job needs something other than what the library does by default.
#pragma once

#include <polyrail/config.h>

#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <string_view>
#include <thread>

namespace polyrail::frontends {

// Returns whether the user has set this variable. As in the library, a blank one counts as unset.
inline bool is_set(const char* variable) noexcept {
  const char* const value = std::getenv(variable);
  return value != nullptr &&
         std::string_view(value).find_first_not_of(" \t\r\n") != std::string_view::npos;
}

// Code wins over the environment, so a field is left empty wherever the user has set its variable.
inline Config config_fetching(std::size_t unmatched_bytes) {
  Config config;
  if (!is_set("POLYRAIL_FETCH_UNMATCHED")) config.fetch_unmatched = unmatched_bytes;
  return config;
}

inline Config job_config() {
  // Programs rely on sends ending unmatched up to the size at which they do over Open MPI's TCP.
  Config config = config_fetching(64 << 10);
  // One failed peer ends the whole job, and the launcher sees to ranks that have died.
  if (!is_set("POLYRAIL_PEER_TIMEOUT")) config.peer_timeout = std::chrono::minutes(15);
  return config;
}

// Call this before telling the MPI that a peer has died. The MPI then aborts, and its launcher
// blames whichever rank it sees end first. We hear of a death before the launcher does, so the
// first call of the process waits, and other threads wait with it.
inline void let_launcher_see_death() noexcept {
  [[maybe_unused]] static const bool waited = [] {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    return true;
  }();
}

}  // namespace polyrail::frontends
