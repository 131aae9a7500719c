// Chooses which lanes to dial, and when.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Finds the lanes of a new channel.
void open_wireup(const Engine& engine, Channel& channel);
// Takes the address with which a known peer is added again. Throws Error.
void revise_address(Engine& engine, PeerRecord& record, ConstBytes address,
                    const wire::AddressInfo& info);
// Takes a fuller address from a handshake.
void update_address(Engine& engine, Channel& channel, ConstBytes address, wire::AddressInfo info);

// Adds the lane if we did not know it.
LaneState& lane_state(Channel& channel, std::uint32_t id);
// Adds the lanes between pairs of interfaces once a dial of ours has made contact, unless either
// side has done so.
void find_pairs(const Engine& engine, Channel& channel);

// A link that has been suspect for this long is replaced, by another link or by a new dial.
inline constexpr Duration suspect_patience = std::chrono::seconds(1);
inline bool is_given_up(const Engine& engine, const LinkState& link_state) noexcept {
  return link_state.suspect && engine.now - link_state.wireup.since >= suspect_patience;
}

inline constexpr Duration opening_deadline = std::chrono::seconds(3);

inline rail::Role role_of(const LaneState& state) noexcept { return rail::role_of(state.lane.id); }
// An introduced lane neither makes first contact, nor tells whether anybody listens.
inline bool makes_contact(const LaneState& state) noexcept {
  return role_of(state) != rail::Role::introduced;
}
inline bool is_introduced(const LinkState& link_state) noexcept {
  return role_of(link_state) == rail::Role::introduced;
}
// Whether a lane that makes contact has had a link.
[[nodiscard]] bool any_proven(const Channel& channel) noexcept;

// Dials the lanes that are due. Returns when the next one will be.
Time dial(Engine& engine, Channel& channel);
// Notes the fate of a dialled link that never came up, and has been closed.
void note_failed_dial(Engine& engine, Channel& channel, const LinkState& link_state,
                      rail::Loss loss);
// Says, for people, what became of each lane's last link.
std::string fates_of(const Channel& channel);

}  // namespace polyrail::engine
