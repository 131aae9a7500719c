#include "rail/tcp/sockets.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>

#include "os/interfaces.h"

namespace polyrail::rail::tcp {
namespace {

constexpr int tcp_rto_max_ms = 44;  // Linux 6.15
constexpr int port_attempts = 64;

bool set(int socket, int level, int option, int value) {
  return setsockopt(socket, level, option, &value, sizeof value) == 0;
}

os::Fd open_socket(bool v6, int type) {
  return os::Fd::open(
      [&] { return ::socket(v6 ? AF_INET6 : AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
}

bool bind_to(const os::Fd& socket, const wire::Ip& ip, std::uint16_t port) {
  const os::SocketAddress address(ip, port);
  return ::bind(socket.get(), address.get(), address.size()) == 0;
}

os::Fd open_listener(const wire::Ip& ip, int type) {
  os::Fd socket = open_socket(ip.v6, type);
  if (!socket) return socket;
  if (ip.v6) set(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  set(socket.get(), IPPROTO_IP, IP_FREEBIND, 1);  // an IPv6 address may still be on trial
  if (type == SOCK_STREAM) {
    set(socket.get(), IPPROTO_IP, IP_MINTTL, least_hops);
    if (ip.v6) set(socket.get(), IPPROTO_IPV6, IPV6_MINHOPCOUNT, least_hops);
  }
  return socket;
}

// With port 0, takes the one that the kernel picks.
bool add_socket(Bound& bound, const wire::Ip& ip) {
  os::Fd socket = open_listener(ip, bound.type);
  if (!socket) return false;
  if (!bind_to(socket, ip, bound.port)) return false;
  bound.port = os::SocketAddress::local(socket.get()).port();
  bound.sockets.push_back(std::move(socket));
  return true;
}

[[noreturn]] void refuse_port(int type) {
  os::throw_error(type == SOCK_STREAM ? "cannot open a port for the TCP rail"
                                      : "cannot open a UDP port");
}

}  // namespace

Bound bind_everywhere(int type) {
  Bound bound{.type = type};
  if (!add_socket(bound, {.v6 = true}) && !add_socket(bound, {.v6 = false})) {
    refuse_port(type);
  }
  return bound;
}

// An address holds one port, and the first socket's may be taken on a later one's IP address.
Bound bind_only(const std::vector<wire::Ip>& ips, int type) {
  for (int attempt = 1;; ++attempt) {
    Bound bound{.type = type};
    if (std::ranges::all_of(ips, [&](const wire::Ip& ip) { return add_socket(bound, ip); })) {
      return bound;
    }
    if (errno != EADDRINUSE || attempt == port_attempts) {
      refuse_port(type);
    }
  }
}

// The port is shared only now that the kernel has picked it, or it might pick one that is shared.
void add_interface(Bound& bound, std::size_t originals, const std::string& interface) {
  for (std::size_t i = 0; i < originals; ++i) {
    const wire::Ip ip = os::SocketAddress::local(bound.sockets[i].get()).ip();
    os::Fd twin = open_listener(ip, bound.type);
    if (twin && bind_to_interface(twin.get(), interface) &&
        set(bound.sockets[i].get(), SOL_SOCKET, SO_REUSEPORT, 1) &&
        set(twin.get(), SOL_SOCKET, SO_REUSEPORT, 1) && bind_to(twin, ip, bound.port)) {
      bound.sockets.push_back(std::move(twin));
    }
  }
}

void stop_sharing_port(int socket) noexcept { set(socket, SOL_SOCKET, SO_REUSEPORT, 0); }

bool bind_to_interface(int socket, const std::string& interface) noexcept {
  return setsockopt(socket, SOL_SOCKET, SO_BINDTODEVICE, interface.c_str(),
                    static_cast<socklen_t>(interface.size())) == 0;
}

std::string interface_of(int socket) {
  std::array<char, IFNAMSIZ + 1> name{};
  socklen_t size = IFNAMSIZ;
  getsockopt(socket, SOL_SOCKET, SO_BINDTODEVICE, name.data(), &size);
  return name.data();
}

Origin origin_of(int socket, const std::string& interface) {
  return {.ip = os::SocketAddress::local(socket).ip(),
          .interface = interface.empty() ? nullptr : &interface};
}

// Before Linux 5.7 only root may name the interface, and then the source address has to do.
os::Fd start_connecting(const wire::Ip& to, std::uint16_t port, const Origin& from) {
  os::Fd socket = open_socket(to.v6, SOCK_STREAM);
  if (!socket) return socket;
  if (from.ip) set(socket.get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
  if (from.hops != 0) {
    set(socket.get(), to.v6 ? int{IPPROTO_IPV6} : IPPROTO_IP, to.v6 ? IPV6_UNICAST_HOPS : IP_TTL,
        from.hops);
  }
  const os::SocketAddress address(to, port);
  if ((from.interface != nullptr && !bind_to_interface(socket.get(), *from.interface) &&
       errno != EPERM) ||
      (from.ip && !bind_to(socket, *from.ip, 0)) ||
      (::connect(socket.get(), address.get(), address.size()) != 0 && errno != EINPROGRESS)) {
    socket.reset();
  }
  return socket;
}

int connection_error(int socket) noexcept {
  int error = 0;
  socklen_t size = sizeof error;
  return getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? error : errno;
}

bool was_reset(int socket) noexcept {
  tcp_info info{};
  socklen_t size = sizeof info;
  return getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 && info.tcpi_segs_in != 0;
}

// Keepalives give an idle link something to acknowledge. The engine decides when silence is too
// long, so the kernel gets all the patience it can have. TCP_USER_TIMEOUT would not do: it also
// ends a healthy link whose receiver has stopped reading.
void tune(int socket, Duration peer_timeout) noexcept {
  const auto idle = std::chrono::duration_cast<std::chrono::seconds>(peer_timeout / 5).count();
  set(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set(socket, IPPROTO_TCP, TCP_KEEPIDLE, static_cast<int>(std::clamp<long>(idle, 1, 2)));
  set(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set(socket, IPPROTO_TCP, TCP_KEEPCNT, 127);
  // Without this, retries and window probes back off to two minutes apart.
  set(socket, IPPROTO_TCP, tcp_rto_max_ms, 1000);
}

void limit_unsent(int socket, std::size_t bytes) noexcept {
  set(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, static_cast<int>(bytes));
}

std::size_t unsent_bytes(int socket) noexcept {
  int bytes = 0;
  ioctl(socket, SIOCOUTQNSD, &bytes);
  return static_cast<std::size_t>(bytes);
}

void drop_output_on_close(int socket) noexcept {
  const linger none{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket, SOL_SOCKET, SO_LINGER, &none, sizeof none);
}

}  // namespace polyrail::rail::tcp
