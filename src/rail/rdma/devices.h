// The RDMA ports that a context uses.
#pragma once

#include <polyrail/context.h>

#include <memory>
#include <vector>

#include "base/settings.h"
#include "rail/rdma/port.h"

namespace polyrail::rail::rdma {

class Devices : Immovable {
 public:
  // Opens those that the settings select. Missing libraries or hardware are no error.
  explicit Devices(const Settings& settings);

  // A row for each port, and one for a kind that has none.
  [[nodiscard]] const std::vector<RailInfo>& described() const noexcept { return described_; }
  // Gives the ports that were active, sorted by name.
  [[nodiscard]] const std::vector<std::unique_ptr<Port>>& ports() const noexcept { return ports_; }
  [[nodiscard]] const std::vector<std::unique_ptr<Nic>>& nics() const noexcept { return nics_; }

 private:
  void add(ibv_device& device, const Settings& settings);
  std::string add_all(const Settings& settings);

  std::vector<RailInfo> described_;
  std::vector<std::unique_ptr<Nic>> nics_;
  std::vector<std::unique_ptr<Port>> ports_;
};

}  // namespace polyrail::rail::rdma
