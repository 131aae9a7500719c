// RDMA lanes, which come beside the link that made contact, and the control connection, which is
// that link where it may carry no payload. The two ends of a verbs link hear of each other by a
// call and its reply, on any link that is up.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Whether a link on this lane, to this peer, carries only what sets other links up.
bool is_control(const Engine& engine, const wire::AddressInfo& peer,
                const LinkState& link_state) noexcept;

// For an RDMA lane that is due. Both sides may dial, but one lets the other go first.
bool hesitates(const Engine& engine, const Channel& channel, LaneState& state) noexcept;
// For a link that has just been dialled.
void request_qp_if_needed(Engine& engine, LinkState& link_state);
void send_qp_exchange(Engine& engine, Channel& channel);
void on_qp_request(Engine& engine, Channel& channel, ConstBytes body);
void on_qp_reply(Channel& channel, ConstBytes body);

// With Loss::crowded, the far device may be fine: it was the peer's engine that did not answer.
void note_failed_rdma_dial(Engine& engine, Channel& channel, const LinkState& link_state,
                           rail::Loss loss);
[[nodiscard]] bool has_rdma_lanes(const Channel& channel) noexcept;
// Whether some RDMA lane has not been shown to fail.
[[nodiscard]] bool may_reach_by_rdma(const Channel& channel) noexcept;
// Whether none is up, and one is still having its first tries.
[[nodiscard]] bool awaits_rdma(const Channel& channel) noexcept;

}  // namespace polyrail::engine
