// RDMA lanes, which come beside the link that made contact, and the control connection, which is
// that link where it may carry no payload. The two ends of a verbs link hear of each other by a
// call and its reply, on any link that is up.
#pragma once

#include "engine/engine.h"

namespace polyrail::engine {

// Whether a link on this lane, to this peer, carries only what sets other links up.
bool is_control(const Engine& engine, const wire::Card& peer, const Port& port) noexcept;

// For an RDMA lane that is due. Both sides may dial, but one lets the other go first.
bool hesitates(const Engine& engine, const Channel& channel, LaneState& state) noexcept;
// For a port that has just been dialled.
void call_if_needed(Engine& engine, Port& port);
void send_calls(Engine& engine, Channel& channel);
void on_call(Engine& engine, Channel& channel, ConstBytes body);
void on_reply(Channel& channel, ConstBytes body);

// With Loss::crowded, the far device may be fine: it was the peer's engine that did not answer.
void note_failed_rdma_dial(Engine& engine, Channel& channel, const Port& port, rail::Loss loss);
[[nodiscard]] bool has_rdma_lanes(const Channel& channel) noexcept;
// Whether some RDMA lane has not been shown to fail.
[[nodiscard]] bool may_reach_by_rdma(const Channel& channel) noexcept;
// Whether none is up, and one is still having its first tries.
[[nodiscard]] bool awaits_rdma(const Channel& channel) noexcept;

}  // namespace polyrail::engine
