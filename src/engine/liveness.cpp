#include "engine/liveness.h"

#include <algorithm>

#include "engine/dialling.h"
#include "engine/ending.h"
#include "engine/recovery.h"
#include "engine/strangers.h"

namespace polyrail::engine {
namespace {

// A peer that runs answers a hello well within this, and is spared the rail's further connections.
constexpr Duration longest_wait_before_doubt = std::chrono::seconds(1);

// This host's own kernel answers for such a lane.
bool is_local(const Engine& engine, const Channel& channel, const LaneState& state) noexcept {
  return state.lane.tier < rail::lanes::network.tier &&
         channel.card.host == engine.options.card.host;
}

}  // namespace

void dial_back(const Engine& engine, const Port& accepted) {
  Channel& channel = *accepted.channel;
  if (accepted.lane == rail::lanes::loopback.id || is_open_route(channel, accepted.link->route))
    return;
  rail::Link* const link = accepted.link->dial_back(channel.card);
  if (link == nullptr) return;
  Port& port = attach_port(*link);
  port.channel = &channel;
  port.stage = Port::Stage::dialling_back;
  port.deadline = engine.now + opening_deadline;
  channel.dial_backs.push(port);
}

bool note_open_route(Port& port) {
  Channel& channel = *port.channel;
  const std::uint64_t route = port.link->route;
  if (!port.link->traits.lossless && !is_rdma(port) && !is_open_route(channel, route) &&
      channel.open_routes.size() < wire::max_lanes) {
    channel.open_routes.push_back(route);
  }
  if (port.stage != Port::Stage::dialling_back) return true;
  close_port(port);
  return false;
}

void expire_dial_backs(const Engine& engine, Channel& channel) noexcept {
  channel.dial_backs.for_each([&](Port& port) {
    if (port.deadline <= engine.now) close_port(port);
  });
}

// A process that dies takes its connections along. So where one outlasts the refusal, something
// between us refuses only new ones.
void note_refusal(const Engine& engine, const Port& port) {
  Channel& channel = *port.channel;
  const std::uint64_t route = port.link->route;
  const bool outlasted = any_port(channel, [&](const Port& other) {
    return other.stage == Port::Stage::up && !is_rdma(other) && other.link->route == route;
  });
  const bool has_worked = std::ranges::any_of(channel.lanes, [&](const LaneState& state) {
    if (!state.proven || !makes_contact(state)) return false;
    return is_local(engine, channel, state) ? state.lane.id == port.lane
                                            : state.route == route && is_open_route(channel, route);
  });
  if (outlasted || !has_worked) return;
  const auto known = std::ranges::find(channel.refusals, route, &Refusal::route);
  if (known != channel.refusals.end()) {
    known->last = engine.now;
  } else {
    channel.refusals.push_back({.route = route, .first = engine.now, .last = engine.now});
  }
}

// An RDMA device may go on answering for a process that has died, so its health is no such sign.
void review_refusals(const Engine& engine, Channel& channel) noexcept {
  const std::uint32_t frames = channel.next_in + channel.next_out - channel.retention.frames();
  const bool answers = any_port(channel, [](const Port& port) {
    return port.stage == Port::Stage::up && !port.suspect && !is_rdma(port);
  });
  if (std::exchange(channel.frames_heard, frames) != frames || answers)
    channel.heard_at = engine.now;
  std::erase_if(channel.refusals, [&](const Refusal& refusal) {
    const bool forged = channel.heard_at >= refusal.first + absence_patience;
    if (forged) std::erase(channel.open_routes, refusal.route);
    return forged;
  });
}

void discredit_refusals(const Port& alive) noexcept {
  Channel& channel = *alive.channel;
  for (const Refusal& refusal : channel.refusals) {
    if (refusal.route != alive.link->route) std::erase(channel.open_routes, refusal.route);
  }
  channel.refusals.clear();
}

bool is_absent(const Engine& engine, const Channel& channel) noexcept {
  const bool proven = any_proven(channel);
  bool asked_own_kernel = false;
  for (const LaneState& state : channel.lanes) {
    if (state.rail == nullptr || !makes_contact(state) || (proven && !state.proven)) continue;
    if (!state.absent) return false;
    asked_own_kernel |= is_local(engine, channel, state);
  }
  return asked_own_kernel || seems_absent(channel);
}

bool seems_absent(const Channel& channel) noexcept {
  return std::ranges::any_of(
      channel.refusals, [&](const Refusal& refusal) { return refusal.last >= channel.heard_at; });
}

bool is_held_by_endpoint(Engine& engine, Port& port) {
  if (port.link->traits.lossless) return true;  // its name holds the peer's identity
  const Duration doubt = std::min(engine.options.peer_timeout / 8, longest_wait_before_doubt);
  if (port.channel->out_of_reach < doubt) return false;
  const bool held = port.link->reaches_endpoint();
  if (held || !std::exchange(port.doubted, true)) port.deadline = engine.now + opening_deadline;
  if (port.deadline <= engine.now) {
    lose_link(engine, port, rail::Loss::broken, "another program listens there");
  }
  return held;
}

}  // namespace polyrail::engine
