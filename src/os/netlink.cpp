#include "os/netlink.h"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/bytes.h"

namespace polyrail::os {
namespace {

Fd open_netlink() noexcept {
  return Fd::open(
      [] { return ::socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE); });
}

// Every value here is a multiple of four bytes, and so needs no padding.
std::byte* store_attribute(std::byte* to, unsigned short type, ConstBytes value) noexcept {
  to = store(to, rtattr{static_cast<unsigned short>(sizeof(rtattr) + value.size()), type});
  return std::ranges::copy(value, to).out;
}

ifreq request_for(const std::string& interface) noexcept {
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  return request;
}

}  // namespace

Routes::Routes() noexcept : socket_(open_netlink()) {}

// Told an interface, IPv4 takes any address to be on its link. Asking for the table's own entry
// makes that an error. The answer is ready when send() returns.
bool Routes::lead(const wire::Ip& from, const wire::Ip& to,
                  const std::string& interface) const noexcept {
  ifreq device = request_for(interface);
  if (!socket_ || ioctl(socket_.get(), SIOCGIFINDEX, &device) != 0) return false;
  std::array<std::byte, 1024> buffer{};
  rtmsg route{};
  route.rtm_family = to.v6 ? AF_INET6 : AF_INET;
  route.rtm_dst_len = route.rtm_src_len = to.v6 ? 128 : 32;
  route.rtm_flags = RTM_F_FIB_MATCH;
  std::byte* end = store(buffer.data() + sizeof(nlmsghdr), route);
  end = store_attribute(end, RTA_DST, std::span(to.bytes).first(to.size()));
  end = store_attribute(end, RTA_SRC, std::span(from.bytes).first(from.size()));
  end = store_attribute(end, RTA_OIF, std::as_bytes(std::span(&device.ifr_ifindex, 1)));
  nlmsghdr header{};
  header.nlmsg_len = static_cast<std::uint32_t>(end - buffer.data());
  header.nlmsg_type = RTM_GETROUTE;
  header.nlmsg_flags = NLM_F_REQUEST;
  store(buffer.data(), header);
  return ::send(socket_.get(), buffer.data(), header.nlmsg_len, 0) > 0 &&
         ::recv(socket_.get(), buffer.data(), buffer.size(), 0) > 0 &&
         load<nlmsghdr>(buffer.data()).nlmsg_type == RTM_NEWROUTE &&
         load<rtmsg>(buffer.data() + sizeof(nlmsghdr)).rtm_type == RTN_UNICAST;
}

CarrierWatch::CarrierWatch() noexcept : socket_(open_netlink()) {
  sockaddr_nl groups{};
  groups.nl_family = AF_NETLINK;
  groups.nl_groups = RTMGRP_LINK;
  if (socket_ && ::bind(socket_.get(), reinterpret_cast<sockaddr*>(&groups), sizeof groups) != 0) {
    socket_.reset();
  }
}

void CarrierWatch::drain() const noexcept {
  for (int i = 0; i < 256; ++i) {
    if (::recv(socket_.get(), nullptr, 0, MSG_TRUNC) < 0 && errno != ENOBUFS) return;
  }
}

bool CarrierWatch::has_carrier(const std::string& interface) const noexcept {
  ifreq device = request_for(interface);
  if (ioctl(socket_.get(), SIOCGIFFLAGS, &device) != 0) return errno != ENODEV;
  return (device.ifr_flags & IFF_RUNNING) != 0;
}

}  // namespace polyrail::os
