#include "rail/tcp/devices.h"

#include <sys/epoll.h>

#include <algorithm>

namespace polyrail::rail::tcp {

Devices::Devices(const Services& services, const std::vector<os::Interface>& selected,
                 PollFlag& needs_poll)
    : services_(services), needs_poll_(needs_poll) {
  for (const os::Interface& interface : selected) {
    Device& device =
        devices_.emplace_back(Device{.name = interface.name,
                                     .traffic = &services.add_traffic("tcp:" + interface.name),
                                     .node = interface.node});
    for (wire::Ip ip : interface.ips) {
      if (find(ip) != nullptr) continue;
      ip.interface = devices_.size() < 256 ? static_cast<std::uint8_t>(devices_.size()) : 0;
      for (const LocalIp& other : ips_) {
        if (other.device != &device && os::in_subnet(ip, other.ip)) {
          device.shares_subnet = other.device->shares_subnet = true;
        }
      }
      ips_.push_back({.ip = ip, .device = &device});
      if (!os::is_loopback(ip) && published_.size() < wire::max_ips) published_.push_back(ip);
    }
  }
  if (published_.empty()) return;
  // Without it, a lost carrier shows as silence.
  stale_ = services.poller.add(watch_.emplace().descriptor(), EPOLLIN, this);
}

Devices::~Devices() {
  if (watch_) services_.poller.remove(watch_->descriptor());
}

const LocalIp* Devices::find(const wire::Ip& ip) const noexcept {
  const auto found =
      std::ranges::find_if(ips_, [&](const LocalIp& own) { return os::same_ip(own.ip, ip); });
  return found == ips_.end() ? nullptr : &*found;
}

const LocalIp* Devices::source_for(const wire::Ip& target) const noexcept {
  const LocalIp* routed = nullptr;
  for (const LocalIp& local : ips_) {
    if (local.ip.v6 != target.v6 || os::is_loopback(local.ip) != os::is_loopback(target)) continue;
    if (os::in_subnet(target, local.ip)) return &local;
    if (routed == nullptr) routed = &local;
  }
  return routed;
}

[[gnu::noinline]] bool Devices::read_carriers() noexcept {
  stale_ = false;
  if (!watch_) return false;
  watch_->drain();
  bool changed = false;
  for (Device& device : devices_) {
    const bool carrier = watch_->has_carrier(device.name);
    changed |= std::exchange(device.carrier, carrier) != carrier;
  }
  return changed;
}

}  // namespace polyrail::rail::tcp
