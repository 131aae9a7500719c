// A read or write bounces if it could be copied directly, but goes through the ring because that
// measures faster. Its initiator still needs nothing of the target: if that falls silent, it takes
// the operation back and copies alone. The target lands each chunk of such a write under a claim.
#pragma once

#include "engine/bulk/select.h"

namespace polyrail::engine {

// Times the pending op, and returns whether it is to be requested although its route is direct.
bool choose_bounce(Engine& engine, Channel& channel, Op& op, const Route& route);

// Copies an op directly after all, once its target has answered without carrying it out.
void copy_instead(Engine& engine, Channel& channel, Op& op);

inline bool is_bouncing(const Op& op) noexcept {
  return op.state == State::requested && op.rma->bounces;
}
// A write that has no other way than the ring may have claims too, so that it can be pushed.
inline bool is_under_claims(const Op& op) noexcept {
  return op.state == State::requested && op.transfer && op.transfer->claims;
}
// The initiator of either kind can keep its bytes from landing, with no answer from the target.
inline bool is_fenceable(const Op& op) noexcept { return is_bouncing(op) || is_under_claims(op); }
// Returns whether the op is fenceable, and its target can no longer carry out any more of it.
// A try that fails has halted a write all the same. If that bounces, check_bounces() tries again.
bool take_back(Op& op) noexcept;

// Copies the ops that bounce directly, if their target has not moved for a while.
void check_bounces(Engine& engine, Channel& channel);

// A long transfer often starts just before its target is back, or wakes the target itself. Its
// direct copy then starts afresh, by either way. Returns whether it has.
bool start_again(Engine& engine, Op& op);

}  // namespace polyrail::engine
