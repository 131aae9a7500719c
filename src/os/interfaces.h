// The machine's network interfaces, and socket addresses.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <vector>

#include "wire/address_info.h"

namespace polyrail::os {

struct Interface {
  std::string name;
  bool up = false;
  std::vector<wire::Ip> ips;  // without link-local IPv6, which means nothing to another host
  int node = -1;              // the NUMA node that its device is near, if the kernel knows
};

// Throws Error.
std::vector<Interface> find_interfaces();

bool is_loopback(const wire::Ip& ip) noexcept;
wire::Ip loopback_ip(bool v6) noexcept;
bool is_link_local(const wire::Ip& ip) noexcept;
// Gives the IPv4 address that an IPv6 one such as ::ffff:10.0.0.1 holds, and any other as it is.
wire::Ip unmapped(const wire::Ip& ip) noexcept;
bool same_ip(const wire::Ip& one, const wire::Ip& other) noexcept;
bool in_subnet(const wire::Ip& ip, const wire::Ip& subnet) noexcept;
std::string to_string(const wire::Ip& ip);

class SocketAddress {
 public:
  SocketAddress(const wire::Ip& ip, std::uint16_t port) noexcept;
  // These return the address of our end of a socket, and of the far end, or all zeros on failure.
  static SocketAddress local(int socket) noexcept;
  static SocketAddress remote(int socket) noexcept;

  // An IPv4 address that came through an IPv6 socket is given as IPv4.
  [[nodiscard]] wire::Ip ip() const noexcept;
  [[nodiscard]] std::uint16_t port() const noexcept;
  [[nodiscard]] const sockaddr* get() const noexcept { return &storage_.any; }
  [[nodiscard]] socklen_t size() const noexcept;

 private:
  SocketAddress() = default;

  union {
    sockaddr_in6 v6;
    sockaddr_in v4;
    sockaddr any;
  } storage_{};
};

}  // namespace polyrail::os
