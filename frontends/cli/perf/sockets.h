// The TCP sockets behind --listen and --connect.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "descriptor.h"

namespace polyrail::cli {

struct HostPort {
  std::string host;
  std::uint16_t port = 0;

  // Parses "name:7400", "10.0.0.1:7400" or "[::1]:7400". Throws for anything else, naming `option`.
  static HostPort parse(std::string_view option, std::string_view text);
  [[nodiscard]] std::string text() const;
};

// Opens a non-blocking listening socket. Port 0 lets the kernel choose.
Descriptor listen_on(const HostPort& place);
std::uint16_t port_of(const Descriptor& socket);

// Opens a blocking, connected socket. Tries for a few seconds, in case the listener is still
// starting.
Descriptor connect_to(const HostPort& place);

// Whether poll() reports `events`, an error or a hang-up by `deadline`.
bool await_events(const Descriptor& socket, short events,
                  std::chrono::steady_clock::time_point deadline);

}  // namespace polyrail::cli
