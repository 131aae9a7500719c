#include "rail/rdma/pairing.h"

#include <algorithm>

#include "rail/rdma/gids.h"

namespace polyrail::rail::rdma {
namespace {

using Ports = std::span<const wire::RdmaPort>;

bool on_one_fabric(const wire::RdmaPort& one, const wire::RdmaPort& other) noexcept {
  return one.fabric == other.fabric && one.fabric >= wire::Fabric::infiniband &&
         one.fabric <= wire::Fabric::efa && ip_of(one.gid).v6 == ip_of(other.gid).v6;
}

bool on_one_subnet(const wire::RdmaPort& one, const wire::RdmaPort& other) noexcept {
  return on_one_fabric(one, other) &&
         same_subnet(one.gid, other.gid, std::max(one.prefix, other.prefix));
}

// Gives the places of the ports that pass the test, and are in no pair yet.
template <typename Test>
std::vector<std::size_t> places_where(Ports ports, const std::vector<PortPair>& pairs,
                                      std::size_t PortPair::* side, Test test) {
  std::vector<std::size_t> places;
  for (std::size_t place = 0; place < ports.size(); ++place) {
    if (test(ports[place]) && std::ranges::count(pairs, place, side) == 0) places.push_back(place);
  }
  return places;
}

}  // namespace

std::vector<PortPair> pair_ports(Ports first, Ports second) {
  std::vector<PortPair> pairs;
  for (const auto together : {on_one_subnet, on_one_fabric}) {
    for (const wire::RdmaPort& port : first) {
      const auto is_with_it = [&](const wire::RdmaPort& other) { return together(port, other); };
      const auto near = places_where(first, pairs, &PortPair::first, is_with_it);
      const auto far = places_where(second, pairs, &PortPair::second, is_with_it);
      if (near.empty() || far.empty()) continue;
      for (std::size_t i = 0; i < std::max(near.size(), far.size()); ++i)
        pairs.push_back({.first = near[i % near.size()], .second = far[i % far.size()]});
    }
  }
  return pairs;
}

}  // namespace polyrail::rail::rdma
