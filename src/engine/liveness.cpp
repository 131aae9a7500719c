#include "engine/liveness.h"

#include <algorithm>

#include "engine/dialling.h"
#include "engine/ending.h"
#include "engine/recovery.h"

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

void dial_back(Engine& engine, Port& accepted) {
  Channel& channel = *accepted.channel;
  if (!channel.dial_backs.empty() || !std::exchange(accepted.owes_dial_back, false) ||
      accepted.link->traits.lossless || is_rdma(accepted) ||
      is_open_route(channel, accepted.link->route)) {
    return;
  }
  const auto dialable = [&](std::uint32_t id) {
    return std::ranges::find_if(channel.lanes, [&](const LaneState& state) {
      return state.lane.id == id && state.rail != nullptr;
    });
  };
  auto state = dialable(accepted.lane);
  if (state == channel.lanes.end()) state = dialable(rail::lanes::network.id);
  if (state == channel.lanes.end() || is_local(engine, channel, *state)) return;
  open_links(channel, *state, channel.dial_backs, [&](Port& port) {
    port.stage = Port::Stage::dialling_back;
    port.deadline = engine.now + opening_deadline;
  });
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

void tend_dial_backs(Engine& engine, Channel& channel) {
  channel.dial_backs.for_each([&](Port& port) {
    if (port.deadline <= engine.now) close_port(port);
  });
  channel.ports.for_each([&](Port& port) { dial_back(engine, port); });
}

// A process that dies takes its connections along. So where one outlasts the refusal, something
// between us refuses only new ones.
bool refusal_is_proof(const Engine& engine, const Port& port) noexcept {
  const Channel& channel = *port.channel;
  const std::uint64_t route = port.link->route;
  const bool outlasted = any_port(channel, [&](const Port& other) {
    return other.stage == Port::Stage::up && !is_rdma(other) && other.link->route == route;
  });
  return !outlasted && std::ranges::any_of(channel.lanes, [&](const LaneState& state) {
    if (!state.proven || !makes_contact(state)) return false;
    return is_local(engine, channel, state) ? state.lane.id == port.lane
                                            : state.route == route && is_open_route(channel, route);
  });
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
      channel.lanes, [&](const LaneState& state) { return state.refused_at == channel.next_in; });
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
