// Introduced lanes, which come beside the link that made contact; and the control connection, which
// is that link where it may carry no payload. The two ends of an introduced link, such as two queue
// pairs, hear of each other by a request and its reply, on any link that is up.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// Whether a link on this lane, to this peer, carries only what sets other links up.
bool is_control(const Engine& engine, const wire::AddressInfo& peer,
                const LinkState& link_state) noexcept;

// Whether an introduced lane that is due should wait. Both sides may dial it, but one lets the
// other go first.
bool hesitates(const Engine& engine, const Channel& channel, LaneState& state) noexcept;
// Queues the introduction of a link that has just been dialled, if it has one.
void request_qp_if_needed(Engine& engine, LinkState& link_state);
void send_qp_exchange(Engine& engine, Channel& channel);
void on_qp_request(Engine& engine, Channel& channel, ConstBytes body);
void on_qp_reply(Channel& channel, ConstBytes body);

// With Loss::crowded, the far device may be fine: it was the peer's engine that did not answer.
void note_failed_introduction(Engine& engine, Channel& channel, const LinkState& link_state,
                              rail::Loss loss);
[[nodiscard]] bool has_introduced_lanes(const Channel& channel) noexcept;
// Whether some introduced lane has not been shown to fail.
[[nodiscard]] bool may_reach_by_introduction(const Channel& channel) noexcept;
// Whether no introduced lane is up, and one is still having its first tries.
[[nodiscard]] bool awaits_introduction(const Channel& channel) noexcept;

}  // namespace polyrail::engine
