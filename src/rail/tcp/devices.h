// An endpoint's network interfaces: their addresses, their carriers, and what each has carried.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "os/interfaces.h"
#include "os/netlink.h"
#include "rail/poll_set.h"
#include "rail/services.h"

namespace polyrail::rail::tcp {

struct Device {
  std::string name;
  Traffic* traffic = nullptr;
  int node = any_node;
  bool shares_subnet = false;  // with another, so that routing alone would not choose it
  bool carrier = true;
};

struct LocalIp {
  wire::Ip ip;
  Device* device = nullptr;
};

class Devices final : os::Watcher, Immovable {
 public:
  // Raises `needs_poll` whenever a carrier may have changed.
  Devices(const Services& services, const std::vector<os::Interface>& selected,
          PollFlag& needs_poll);
  ~Devices();

  [[nodiscard]] const std::deque<Device>& all() const noexcept { return devices_; }
  [[nodiscard]] const std::vector<LocalIp>& ips() const noexcept { return ips_; }
  // Gives the IP addresses that go in the endpoint's address, in its order.
  [[nodiscard]] const std::vector<wire::Ip>& published() const noexcept { return published_; }
  [[nodiscard]] const LocalIp* find(const wire::Ip& ip) const noexcept;
  // Gives an address of ours on the target's subnet, else any that might have a route to it, else
  // null.
  [[nodiscard]] const LocalIp* source_for(const wire::Ip& target) const noexcept;

  // Returns whether any carrier has changed.
  bool refresh() noexcept { return stale_ && read_carriers(); }

 private:
  bool read_carriers() noexcept;
  void on_ready(std::uint32_t /*events*/) noexcept override {
    stale_ = true;
    needs_poll_.raise();
  }

  const Services& services_;
  PollFlag& needs_poll_;
  std::deque<Device> devices_;
  std::vector<LocalIp> ips_;
  std::vector<wire::Ip> published_;
  std::optional<os::CarrierWatch> watch_;  // unless there is only loopback
  bool stale_ = false;
};

}  // namespace polyrail::rail::tcp
