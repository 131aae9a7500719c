// The TCP rails of an endpoint, one for each interface, behind one port.
#pragma once

#include <memory>
#include <vector>

#include "os/interfaces.h"
#include "rail/rail.h"
#include "rail/services.h"

namespace polyrail::rail {

inline constexpr Lane loopback_lane{.id = lane_id(Role::fixed, 't'), .tier = Tier::host};
inline constexpr Lane network_lane{.id = lane_id(Role::any_route, 't')};

struct TcpInterfaces {
  std::vector<os::Interface> selected;
  bool restricted = false;    // some were left out, so we must not listen or dial there
  bool control_only = false;  // its links are to carry no payload
};

// There is at least one interface. Throws Error.
std::unique_ptr<Rail> make_tcp_rail(const Services& services, const TcpInterfaces& interfaces);

}  // namespace polyrail::rail
