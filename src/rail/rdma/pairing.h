// Which RDMA port of ours goes with which of a peer's. Both sides come to the same answer.
#pragma once

#include <span>
#include <vector>

#include "wire/address_info.h"

namespace polyrail::rail::rdma {

// Places in the two lists.
struct PortPair {
  std::size_t first = 0;
  std::size_t second = 0;

  friend bool operator==(const PortPair&, const PortPair&) = default;
};

// Ports of one subnet are paired in order, and the side with fewer uses some twice. Those that are
// left, which a router would have to join, are then paired likewise within their fabric.
std::vector<PortPair> pair_ports(std::span<const wire::RdmaPort> first,
                                 std::span<const wire::RdmaPort> second);

}  // namespace polyrail::rail::rdma
