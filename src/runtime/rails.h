// The one place that names the rails: which exist on this machine, and how an endpoint opens them.
#pragma once

#include <polyrail/context.h>

#include <memory>
#include <vector>

#include "base/log.h"
#include "base/settings.h"
#include "memory/pinning.h"
#include "rail/rail.h"
#include "rail/rdma/devices.h"
#include "rail/services.h"
#include "rail/shm/knem.h"
#include "rail/tcp/tcp_rail.h"

namespace polyrail::runtime {

class RailInventory {
 public:
  // Warns of a selected name that matches nothing.
  RailInventory(const Settings& settings, const Log& log);

  [[nodiscard]] const std::vector<RailInfo>& described() const noexcept { return described_; }
  [[nodiscard]] const rail::TcpInterfaces& interfaces() const noexcept { return tcp_; }
  // Returns the devices that pin memory.
  [[nodiscard]] std::vector<memory::Registrar*> registrars() const;
  [[nodiscard]] const rail::rdma::Devices& rdma() const noexcept { return rdma_; }
  // Opens an endpoint's rails, the quickest first. Throws Error.
  [[nodiscard]] std::vector<std::unique_ptr<rail::Rail>> open(const rail::Services& services,
                                                              const memory::Pinning& pinning) const;

 private:
  // Adds a row to described(), and returns whether the rail is to be used.
  bool add_row(RailInfo info, const RailSelection& selection);
  void find_cuda(const RailSelection& selection);
  void find_knem(const Settings& settings);
  void find_tcp(const RailSelection& selection);

  std::vector<RailInfo> described_;
  bool shm_ = false;
  std::unique_ptr<rail::shm::Knem> knem_;
  rail::TcpInterfaces tcp_;
  rail::rdma::Devices rdma_;
};

}  // namespace polyrail::runtime
