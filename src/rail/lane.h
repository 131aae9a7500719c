// The ways by which a rail can reach a peer. The engine treats each by its role and its tier, and
// knows nothing else of it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace polyrail::rail {

// The part that a lane plays in reaching a peer.
enum class Role : std::uint8_t {
  // The lane makes first contact, and its link stays.
  fixed,
  // The lane makes first contact with any address of the peer's, and gives way to pairs.
  any_route,
  // The lane joins one interface of ours to one of the peer's. Only the side that dials knows it.
  pair,
  // The lane comes beside the link that made contact, over which its two ends are introduced. Both
  // sides know it, and its failure never shows whether anybody listens.
  introduced,
};

// A lane that makes contact is tried only once those of lower tiers have failed.
enum class Tier : std::uint8_t {
  process,
  memory,   // the two ends share some
  host,     // this host's kernel holds both ends
  network,  // the last that makes contact
  device,   // for introduced lanes, which only the first two tiers outrun
};

// A way to a peer that carries at most one link at a time. Both ends know it by the same id.
struct Lane {
  std::uint32_t id = 0;
  Tier tier = Tier::network;
};

// An id holds the lane's role, since the peer may name a lane that we do not know. `rail` is a
// letter that no other kind of rail uses, and `number` is the rail's own.
constexpr std::uint32_t lane_id(Role role, char rail, std::size_t number = 0) {
  return (static_cast<std::uint32_t>(role) << 24U) | (static_cast<std::uint32_t>(rail) << 16U) |
         static_cast<std::uint16_t>(number);
}
constexpr Role role_of(std::uint32_t id) { return static_cast<Role>(id >> 24U); }
constexpr std::size_t number_of(std::uint32_t id) { return static_cast<std::uint16_t>(id); }

}  // namespace polyrail::rail
