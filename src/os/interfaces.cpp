#include "os/interfaces.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>

#include "os/fd.h"
#include "os/system.h"

namespace polyrail::os {
namespace {

wire::Ip ip_of(const sockaddr* address) {
  wire::Ip ip{.v6 = address->sa_family == AF_INET6};
  const std::size_t offset =
      ip.v6 ? offsetof(sockaddr_in6, sin6_addr) : offsetof(sockaddr_in, sin_addr);
  std::memcpy(ip.bytes.data(), reinterpret_cast<const char*>(address) + offset, ip.size());
  return ip;
}

void add_ip(Interface& interface, const ifaddrs& entry) {
  const int family = entry.ifa_addr != nullptr ? entry.ifa_addr->sa_family : AF_UNSPEC;
  if (family != AF_INET && family != AF_INET6) return;
  wire::Ip ip = ip_of(entry.ifa_addr);
  if (is_link_local(ip)) return;
  int prefix = 0;
  if (entry.ifa_netmask != nullptr) {
    for (const std::byte byte : ip_of(entry.ifa_netmask).bytes) {
      prefix += std::popcount(std::to_integer<unsigned>(byte));
    }
  }
  ip.prefix = static_cast<std::uint8_t>(prefix);
  interface.ips.push_back(ip);
}

}  // namespace

std::vector<Interface> find_interfaces() {
  reserve_standard_descriptors();  // getifaddrs() opens a socket
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw_error("cannot list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const std::string_view label = entry->ifa_name;
    const std::string_view name = label.substr(0, label.find(':'));  // "eth0:1" is eth0
    auto interface = std::ranges::find(interfaces, name, &Interface::name);
    if (interface == interfaces.end()) {
      interface = interfaces.insert(
          interface, {.name = std::string(name), .ips = {}, .node = node_of_device("net", name)});
    }
    interface->up = (entry->ifa_flags & IFF_UP) != 0;
    add_ip(*interface, *entry);
  }
  return interfaces;
}

wire::Ip loopback_ip(bool v6) noexcept {
  wire::Ip ip{.v6 = v6, .prefix = static_cast<std::uint8_t>(v6 ? 128 : 8)};
  if (!v6) ip.bytes[0] = std::byte{127};
  ip.bytes[ip.size() - 1] = std::byte{1};
  return ip;
}

bool is_loopback(const wire::Ip& ip) noexcept { return in_subnet(ip, loopback_ip(ip.v6)); }

bool is_link_local(const wire::Ip& ip) noexcept {
  return in_subnet(ip, {.v6 = true, .bytes = {std::byte{0xfe}, std::byte{0x80}}, .prefix = 10});
}

wire::Ip unmapped(const wire::Ip& ip) noexcept {
  wire::Ip mapped{.v6 = true, .prefix = 96};
  mapped.bytes[10] = mapped.bytes[11] = std::byte{0xff};
  if (!in_subnet(ip, mapped)) return ip;
  wire::Ip v4;
  std::copy(ip.bytes.begin() + 12, ip.bytes.end(), v4.bytes.begin());
  return v4;
}

bool same_ip(const wire::Ip& one, const wire::Ip& other) noexcept {
  return one.v6 == other.v6 && one.bytes == other.bytes;
}

bool in_subnet(const wire::Ip& ip, const wire::Ip& subnet) noexcept {
  if (ip.v6 != subnet.v6) return false;
  for (std::size_t bit = 0; bit < std::min<std::size_t>(subnet.prefix, 8 * ip.size()); ++bit) {
    const std::byte difference = ip.bytes[bit / 8] ^ subnet.bytes[bit / 8];
    if ((difference & (std::byte{0x80} >> (bit % 8))) != std::byte{}) return false;
  }
  return true;
}

std::string to_string(const wire::Ip& ip) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(ip.v6 ? AF_INET6 : AF_INET, ip.bytes.data(), text.data(), text.size());
  return text.data();
}

SocketAddress::SocketAddress(const wire::Ip& ip, std::uint16_t port) noexcept {
  if (ip.v6) {
    storage_.v6.sin6_family = AF_INET6;
    storage_.v6.sin6_port = htons(port);
    std::memcpy(&storage_.v6.sin6_addr, ip.bytes.data(), ip.size());
  } else {
    storage_.v4.sin_family = AF_INET;
    storage_.v4.sin_port = htons(port);
    std::memcpy(&storage_.v4.sin_addr, ip.bytes.data(), ip.size());
  }
}

SocketAddress SocketAddress::local(int socket) noexcept {
  SocketAddress address;
  socklen_t size = sizeof address.storage_;
  getsockname(socket, &address.storage_.any, &size);
  return address;
}

SocketAddress SocketAddress::remote(int socket) noexcept {
  SocketAddress address;
  socklen_t size = sizeof address.storage_;
  getpeername(socket, &address.storage_.any, &size);
  return address;
}

wire::Ip SocketAddress::ip() const noexcept { return unmapped(ip_of(get())); }

std::uint16_t SocketAddress::port() const noexcept { return ntohs(storage_.v4.sin_port); }

socklen_t SocketAddress::size() const noexcept {
  return storage_.any.sa_family == AF_INET6 ? sizeof storage_.v6 : sizeof storage_.v4;
}

}  // namespace polyrail::os
