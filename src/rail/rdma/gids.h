// Which of a port's GIDs to use, and what a GID says.
#pragma once

#include "rail/rdma/port.h"

namespace polyrail::rail::rdma {

// Sets the state's GID, its index and its prefix. False if the port has none.
bool choose_gid(const Nic& nic, std::uint8_t port, int table_length, PortState& state);

// The IPv4 address that it holds, or itself as an IPv6 one.
wire::Ip ip_of(const wire::Gid& gid) noexcept;
bool same_subnet(const wire::Gid& one, const wire::Gid& other, unsigned prefix) noexcept;

}  // namespace polyrail::rail::rdma
