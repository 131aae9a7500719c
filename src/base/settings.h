// The settings in effect: code over environment over defaults, all from one table.
#pragma once

#include <polyrail/config.h>
#include <polyrail/context.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "base/rail_selection.h"

namespace polyrail {

struct Settings {
  RailSelection rails;
  LogLevel log = LogLevel::warn;
  std::chrono::nanoseconds peer_timeout = std::chrono::seconds(10);
  std::chrono::nanoseconds spin = std::chrono::microseconds(200);
  std::uint64_t eager_credit = std::uint64_t{4} << 20U;
  std::uint64_t fetch_unmatched = 0;
  ShmCopy shm_copy = ShmCopy::automatic;
  bool shm_ptracer = false;
  bool strict = false;
  CacheMode cache = CacheMode::attempt;
  std::uint64_t cache_alignment = 4096;
  std::uint64_t cache_entries = 0;
  std::uint64_t cache_bytes = 0;
  bool report = false;
  std::uint64_t cuda_handles = 1024;
  std::uint64_t cuda_staging = std::uint64_t{64} << 20U;
  bool rdma = true;
  std::uint64_t verbs_device_memory = std::uint64_t{8} << 10U;
  std::uint64_t verbs_traffic_class = 0;
  std::string shm_directory;  // empty: none
};

struct LoadedSettings {
  Settings values;
  std::vector<SettingInfo> described;
  std::vector<std::string> warnings;
};

// `environment` is laid out like environ. Throws Error, naming the variable and what it allows.
LoadedSettings load_settings(const Config& config, const char* const* environment);

// Describes one row of the table in docs/settings.md.
struct SettingReference {
  std::string name;
  std::string default_value;
  std::string allowed;
  std::string description;
};

std::vector<SettingReference> settings_reference();

}  // namespace polyrail
