// Datagrams over UDP, on the interfaces that the TCP rail may use.
#pragma once

#include "datagram/carrier.h"
#include "rail/tcp/tcp_rail.h"

namespace polyrail::datagram {

// At least one interface must be selected. Throws Error.
std::unique_ptr<Carrier> make_udp_carrier(const rail::TcpInterfaces& interfaces,
                                          std::size_t backlog);

}  // namespace polyrail::datagram
