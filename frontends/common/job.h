// The settings that suit a rank of an MPI job better than the library's defaults do.
#pragma once

#include <polyrail/config.h>

#include <chrono>
#include <cstdlib>
#include <string_view>

namespace polyrail::frontends {

// Returns whether the user has set this variable. As in the library, a blank one counts as unset.
inline bool is_set(const char* variable) noexcept {
  const char* const value = std::getenv(variable);
  return value != nullptr &&
         std::string_view(value).find_first_not_of(" \t\r\n") != std::string_view::npos;
}

// Code wins over the environment, so a field is left empty wherever the user has set its variable.
inline Config job_config() {
  Config config;
  // One failed peer ends the whole job, and the launcher sees to ranks that have died.
  if (!is_set("POLYRAIL_PEER_TIMEOUT")) config.peer_timeout = std::chrono::minutes(15);
  // Programs rely on sends ending unmatched up to the size at which they do over Open MPI's TCP.
  if (!is_set("POLYRAIL_FETCH_UNMATCHED")) config.fetch_unmatched = 64 << 10;
  return config;
}

}  // namespace polyrail::frontends
