// The service thread's work for the context itself: it unpins memory that the application has
// unmapped or forked, and ends revocations that nobody waits for any more.
#pragma once

#include <optional>

#include "memory/region_table.h"
#include "runtime/service.h"

namespace polyrail::runtime {

class Sweeper final : public Client, private os::Watcher {
 public:
  // `news` is the descriptor that Pinning::news() returns. Throws Error.
  Sweeper(memory::RegionTable& regions, int news);

  Appointment visit() noexcept override;

 private:
  void on_ready(std::uint32_t /*events*/) noexcept override { heard_ = true; }

  memory::RegionTable& regions_;
  std::optional<os::Poller> news_;
  bool heard_ = false;
};

}  // namespace polyrail::runtime
