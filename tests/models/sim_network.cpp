#include "models/sim_network.h"

#include "models/sim_rail.h"

namespace polyrail::sim {

Host& Network::host(std::uint64_t identity) {
  Host& found = hosts_[identity];
  found.plugs.resize(cables());
  found.rails.resize(fabric.kinds.size());
  return found;
}

void Network::set(Host& host, std::size_t cable, Fault fault) {
  host.plugs.at(cable).fault = fault;
  review(cable, false);
}

void Network::set(std::size_t cable, Fault fault) {
  for (auto& [identity, host] : hosts_) host.plugs.at(cable).fault = fault;
  review(cable, false);
}

void Network::set_all(Fault fault) {
  for (std::size_t cable = 0; cable < cables(); ++cable) set(cable, fault);
}

void Network::set_rate(std::size_t cable, std::uint64_t bytes_per_second) {
  fabric.cables.at(cable).bytes_per_second = bytes_per_second;
  for (auto& [identity, host] : hosts_) host.plugs[cable].free_at = now_;
  review(cable, true);
}

void Network::review(std::size_t cable, bool retime) {
  for (auto& [identity, host] : hosts_) {
    if (SimRail* const rail = host.rails[fabric.cables[cable].kind]) rail->review(cable, retime);
  }
}

}  // namespace polyrail::sim
