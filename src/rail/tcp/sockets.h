// The socket calls of the TCP rail: binding, dialling, options and health.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/time.h"
#include "os/fd.h"
#include "wire/card.h"

namespace polyrail::rail::tcp {

struct Bound {
  std::vector<os::Fd> sockets;
  std::uint16_t port = 0;  // of them all
};

// Both throw Error.
Bound bind_everywhere();
Bound bind_only(const std::vector<wire::Ip>& ips);

// Starts to connect. Empty, with errno, if that fails at once.
os::Fd start_connecting(const wire::Ip& to, std::uint16_t port,
                        const std::optional<wire::Ip>& from);
// 0 once connected, else errno. For a socket that epoll has reported.
int connection_error(int socket) noexcept;

void tune(int socket, Duration peer_timeout) noexcept;
// Judged by the kernel's own acknowledgements, which go on while the peer's process is stopped.
bool is_answering(int socket) noexcept;
// Makes closing drop what is unacknowledged, which the kernel would go on sending for minutes.
void drop_output_on_close(int socket) noexcept;

}  // namespace polyrail::rail::tcp
