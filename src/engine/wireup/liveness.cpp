#include "engine/wireup/liveness.h"

#include <algorithm>

#include "engine/wireup/accept.h"
#include "engine/wireup/connect.h"
#include "engine/wireup/recovery.h"

namespace polyrail::engine {
namespace {

// A peer that runs answers a hello well within this, and is spared the rail's further connections.
constexpr Duration longest_wait_before_doubt = std::chrono::seconds(1);

// This host's own kernel answers for such a lane.
bool is_local(const Engine& engine, const Channel& channel, const LaneState& state) noexcept {
  return state.lane.tier < rail::Tier::network &&
         channel.wireup.address.host == engine.options.info.host;
}

}  // namespace

void identify_link(const Engine& engine, const LinkState& accepted) {
  Channel& channel = *accepted.channel;
  rail::Link* const link = accepted.link->identify(channel.wireup.address, accepted.lane,
                                                   !is_open_route(channel, accepted.link->route));
  if (link == nullptr) return;
  LinkState& link_state = attach_link(*link);
  link_state.channel = &channel;
  link_state.stage = LinkState::Stage::dialling_back;
  link_state.wireup.deadline = engine.now + opening_deadline;
  channel.wireup.dial_backs.push(link_state);
}

bool note_open_route(LinkState& link_state) {
  Channel& channel = *link_state.channel;
  const std::uint64_t route = link_state.link->route;
  if (!link_state.link->traits.lossless && !is_introduced(link_state) &&
      !is_open_route(channel, route) && channel.wireup.open_routes.size() < wire::max_lanes) {
    channel.wireup.open_routes.push_back(route);
  }
  if (link_state.stage != LinkState::Stage::dialling_back) return true;
  close_link(link_state);
  return false;
}

void expire_dial_backs(const Engine& engine, Channel& channel) noexcept {
  channel.wireup.dial_backs.for_each([&](LinkState& link_state) {
    if (link_state.wireup.deadline <= engine.now) close_link(link_state);
  });
}

// A process that dies takes its connections along. So where one outlasts the refusal, something
// between us refuses only new ones.
void note_refusal(const Engine& engine, const LinkState& link_state) {
  Channel& channel = *link_state.channel;
  const std::uint64_t route = link_state.link->route;
  const bool outlasted = any_link(channel, [&](const LinkState& other) {
    return other.stage == LinkState::Stage::up && !other.link->traits.offloaded &&
           other.link->route == route;
  });
  const bool has_worked = std::ranges::any_of(channel.wireup.lanes, [&](const LaneState& state) {
    if (!state.proven || !makes_contact(state)) return false;
    return is_local(engine, channel, state) ? state.lane.id == link_state.lane
                                            : state.route == route && is_open_route(channel, route);
  });
  if (outlasted || !has_worked) return;
  const auto known = std::ranges::find(channel.wireup.refusals, route, &Refusal::route);
  if (known != channel.wireup.refusals.end()) {
    known->last = engine.now;
  } else {
    channel.wireup.refusals.push_back({.route = route, .first = engine.now, .last = engine.now});
  }
}

// A device may go on answering for a process that has died, so an offloaded link is no sign of
// life.
void review_refusals(const Engine& engine, Channel& channel) noexcept {
  const std::uint32_t frames =
      channel.stream.next_in + channel.stream.next_out - channel.stream.retention.frames();
  const bool answers = any_link(channel, [](const LinkState& link_state) {
    return link_state.stage == LinkState::Stage::up && !link_state.suspect &&
           !link_state.link->traits.offloaded;
  });
  if (std::exchange(channel.wireup.frames_heard, frames) != frames || answers)
    channel.wireup.heard_at = engine.now;
  std::erase_if(channel.wireup.refusals, [&](const Refusal& refusal) {
    const bool forged = channel.wireup.heard_at >= refusal.first + absence_patience;
    if (forged) std::erase(channel.wireup.open_routes, refusal.route);
    return forged;
  });
}

void discredit_refusals(const LinkState& alive) noexcept {
  Channel& channel = *alive.channel;
  for (const Refusal& refusal : channel.wireup.refusals) {
    if (refusal.route != alive.link->route) std::erase(channel.wireup.open_routes, refusal.route);
  }
  channel.wireup.refusals.clear();
}

bool is_absent(const Engine& engine, const Channel& channel) noexcept {
  const bool proven = any_proven(channel);
  bool asked_own_kernel = false;
  for (const LaneState& state : channel.wireup.lanes) {
    if (state.rail == nullptr || !makes_contact(state) || (proven && !state.proven)) continue;
    if (!state.absent) return false;
    asked_own_kernel |= is_local(engine, channel, state);
  }
  return asked_own_kernel || seems_absent(channel);
}

bool seems_absent(const Channel& channel) noexcept {
  return std::ranges::any_of(channel.wireup.refusals, [&](const Refusal& refusal) {
    return refusal.last >= channel.wireup.heard_at;
  });
}

bool is_held_by_endpoint(Engine& engine, LinkState& link_state) {
  if (link_state.link->traits.lossless) return true;  // its name holds the peer's identity
  const Duration doubt = std::min(engine.options.peer_timeout / 8, longest_wait_before_doubt);
  if (link_state.channel->wireup.out_of_reach < doubt) return false;
  const bool held = link_state.link->health(engine.now, true).endpoint;
  if (held || !std::exchange(link_state.wireup.doubted, true))
    link_state.wireup.deadline = engine.now + opening_deadline;
  if (link_state.wireup.deadline <= engine.now) {
    lose_link(engine, link_state, rail::Loss::broken, "another program listens there");
  }
  return held;
}

}  // namespace polyrail::engine
