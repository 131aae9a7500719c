// The socket calls of the TCP rail: binding, dialling and options.
#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/time.h"
#include "os/fd.h"
#include "wire/address_info.h"

namespace polyrail::rail::tcp {

struct Bound {
  int type = SOCK_STREAM;
  std::vector<os::Fd> sockets{};
  std::uint16_t port = 0;  // of them all
};

// Both throw Error. Datagram endpoints use them too, with SOCK_DGRAM.
Bound bind_everywhere(int type = SOCK_STREAM);
Bound bind_only(const std::vector<wire::Ip>& ips, int type = SOCK_STREAM);
// Adds a twin of each socket, which takes the callers that arrive by this interface and answers
// them by it. Does nothing where the kernel does not allow it.
void add_interface(Bound& bound, std::size_t originals, const std::string& interface);

// Call this for each bound socket, once all listen. Otherwise the first would take every caller,
// and not the one that fits best.
void stop_sharing_port(int socket) noexcept;

// Makes a socket use only this interface, both ways. False where the kernel does not allow it.
bool bind_to_interface(int socket, const std::string& interface) noexcept;
// Empty if it is bound to none.
std::string interface_of(int socket);

// A listener ignores packets that have fewer hops left than this; witness.h says why. One that
// starts with the usual 64 may cross 39 routers.
inline constexpr int least_hops = 25;

struct Origin {
  std::optional<wire::Ip> ip{};
  const std::string* interface = nullptr;
  int hops = 0;  // that its packets start with; 0 leaves that to the kernel
};

// That of a connected socket, which is bound to `interface` unless that is empty.
Origin origin_of(int socket, const std::string& interface);

// Starts to connect. Empty, with errno, if that fails at once.
os::Fd start_connecting(const wire::Ip& to, std::uint16_t port, const Origin& from);
// 0 once connected, else errno. For a socket that epoll has reported.
int connection_error(int socket) noexcept;

// Whether a dial that was refused had that answer from the far host, by a reset. A firewall answers
// by ICMP, unless it is told to forge one.
bool was_reset(int socket) noexcept;

void tune(int socket, Duration peer_timeout) noexcept;
// Makes closing drop what is unacknowledged, which the kernel would go on sending for minutes.
void drop_output_on_close(int socket) noexcept;

// Makes the socket busy while so many bytes wait to leave. With 0, the host's setting holds.
void limit_unsent(int socket, std::size_t bytes) noexcept;
std::size_t unsent_bytes(int socket) noexcept;

}  // namespace polyrail::rail::tcp
