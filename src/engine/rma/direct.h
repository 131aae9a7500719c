// A one-sided operation that its initiator carries out itself, through a window. A target that is
// polling is invited to take a share.
#pragma once

#include <optional>

#include "engine/core/engine.h"

namespace polyrail::engine {

// Below this, help arrives later than the initiator would have finished alone.
inline constexpr std::size_t smallest_shared = std::size_t{128} << 10U;

// The op is under way, in State::direct, and its region has allowed it.
void begin_direct(Engine& engine, Channel& channel, Op& op);
// Copies at most one piece.
rail::Step reach_further(Engine& engine, Op& op);

// A short stretch of mapped memory, with no RMA op. Empty if anything more is involved; then
// nothing has changed at the target.
std::optional<Request> reach_at_once(Engine& engine, Remote remote, wire::Verb verb, Bytes local,
                                     std::uint64_t at, const TransferOptions& options) noexcept;

}  // namespace polyrail::engine
