// What the runtime lends to the rails of one endpoint. All of it outlives them.
#pragma once

#include <algorithm>
#include <deque>
#include <string>

#include "base/log.h"
#include "base/settings.h"
#include "memory/region_table.h"
#include "os/poller.h"
#include "rail/rail.h"

namespace polyrail::rail {

struct Services {
  const Settings& settings;
  const Log& log;
  memory::RegionTable& regions;
  os::Poller& poller;
  std::deque<Traffic>& traffic;
  std::uint64_t identity = 0;
  wire::HostId host{};

  [[nodiscard]] Traffic& add_traffic(std::string name) const {
    return traffic.emplace_back(Traffic{.name = std::move(name)});
  }
  // Made on first use, so that a program with only host memory has no such row.
  [[nodiscard]] Traffic& gpu_traffic() const {
    const auto found = std::ranges::find(traffic, "cuda_ipc", &Traffic::name);
    return found != traffic.end() ? *found : add_traffic("cuda_ipc");
  }
};

}  // namespace polyrail::rail
