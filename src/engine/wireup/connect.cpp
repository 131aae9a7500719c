#include "engine/wireup/connect.h"

#include <algorithm>

#include "engine/core/confine.h"
#include "engine/wireup/accept.h"
#include "engine/wireup/liveness.h"
#include "engine/wireup/qp_exchange.h"

namespace polyrail::engine {
namespace {

using std::chrono::milliseconds;

constexpr Duration longest_back_off = milliseconds(250);
// A quicker lane gets this many tries before a slower one is dialled.
constexpr unsigned tries_per_tier = 3;
constexpr unsigned tries_when_crowded = 20;  // about six seconds

// Once a route that opens has failed, the next dial waits only so long for those that have not.
constexpr Duration rival_patience = std::chrono::seconds(1);
// A pair that has never worked most likely never will.
constexpr Duration longest_back_off_of_untried_pair = std::chrono::seconds(8);
// Where a link has worked, a lost attempt is made afresh long before the kernel would repeat it.
constexpr Duration least_reopening_deadline = milliseconds(250);

void add_lanes(Channel& channel, rail::Rail& rail, const std::vector<rail::Lane>& lanes) {
  for (const rail::Lane lane : lanes) {
    LaneState& state = lane_state(channel, lane.id);
    state.lane = lane;
    state.rail = &rail;
  }
}

void find_lanes(const Engine& engine, Channel& channel) {
  for (rail::Rail* const rail : engine.options.rails)
    add_lanes(channel, *rail, rail->lanes(channel.wireup.address, false));
}

// With no link left, the first lane reaches the peer by any interface, but only of its own rail. So
// either side then dials the pairs of the other rails: the one that paired them may be stopped.
void find_sole_ways(const Engine& engine, Channel& channel) {
  if (std::exchange(channel.wireup.knows_sole_ways, true)) return;
  for (rail::Rail* const rail : engine.options.rails) {
    if (!rail->lanes(channel.wireup.address, false).empty()) continue;
    const std::vector<rail::Lane> pairs = rail->lanes(channel.wireup.address, true);
    add_lanes(channel, *rail, pairs);
    for (const rail::Lane lane : pairs) {
      lane_state(channel, lane.id).sole_way = true;
      lane_state(channel, lane.id).retry_at = {};
    }
  }
}

bool has_link(const Channel& channel, std::uint32_t lane) {
  return any_link(channel, [&](const LinkState& link_state) { return link_state.lane == lane; });
}

// Whether the lane has a link that is worth waiting for.
bool has_live_link(const Engine& engine, const Channel& channel, std::uint32_t lane) {
  return any_link(channel, [&](const LinkState& link_state) {
    return link_state.lane == lane && !is_given_up(engine, link_state);
  });
}

// A channel stays in the tier that it has links in, or had; otherwise it works its way up.
bool may_dial(const Engine& engine, const Channel& channel, const LaneState& state) {
  if (state.rail == nullptr || has_live_link(engine, channel, state.lane.id)) return false;
  if (!makes_contact(state)) {
    return channel.wireup.peer_incarnation != 0 &&
           !any_link(channel,
                     [](const LinkState& link_state) { return link_state.link->traits.lossless; });
  }
  if (role_of(state) == rail::Role::any_route && any_link(channel, is_working_pair)) return false;
  if (state.sole_way && !channel.wireup.pairs_links && any_link(channel, is_healthy)) return false;
  const rail::Tier tier = state.lane.tier;
  const auto any_lane = [&](auto test) { return std::ranges::any_of(channel.wireup.lanes, test); };
  if (any_link(channel, std::not_fn(is_introduced))) {
    return any_lane([&](const LaneState& other) {
      return other.lane.tier == tier && has_link(channel, other.lane.id);
    });
  }
  if (any_proven(channel)) {
    return any_lane(
        [&](const LaneState& other) { return other.lane.tier == tier && other.proven; });
  }
  return !any_lane([&](const LaneState& other) {
    return other.rail != nullptr && other.lane.tier < tier && !other.worn_out;
  });
}

// The low bit tells the two sides apart, so that they never pick the same epoch.
std::uint64_t next_epoch(const Engine& engine, Channel& channel) {
  const bool greater = engine.options.info.identity > channel.wireup.address.identity;
  return channel.wireup.epoch = (channel.wireup.epoch | 1U) + 1 + (greater ? 1 : 0);
}

void dial_lane(Engine& engine, Channel& channel, LaneState& state) {
  const std::uint64_t epoch = next_epoch(engine, channel);
  const Duration patience = state.proven && makes_contact(state)
                                ? least_reopening_deadline + (8 * state.round_trip)
                                : opening_deadline;
  state.only_absent = true;
  const std::vector<rail::Link*> links = state.rail->connect(channel.wireup.address, state.lane);
  try {
    for (rail::Link* const link : links) {
      LinkState& link_state = attach_link(*link);
      link_state.channel = &channel;
      link_state.stage = LinkState::Stage::opening;
      link_state.lane = state.lane.id;
      link_state.wireup.epoch = epoch;
      link_state.wireup.deadline = engine.now + patience;
      channel.links.push(link_state);
    }
  } catch (const std::bad_alloc&) {
    for (rail::Link* const link : links) link->close();
    throw;
  }
  for (rail::Link* const link : links) request_qp_if_needed(engine, state_of(*link));
}

}  // namespace

void update_address(Engine& engine, Channel& channel, ConstBytes address, wire::AddressInfo info) {
  channel.record->address.assign(address.begin(), address.end());
  channel.wireup.address = std::move(info);
  find_lanes(engine, channel);
}

LaneState& lane_state(Channel& channel, std::uint32_t id) {
  const auto found =
      std::ranges::find(channel.wireup.lanes, id, [](const auto& s) { return s.lane.id; });
  if (found != channel.wireup.lanes.end()) return *found;
  require(channel.wireup.lanes.size() < wire::max_lanes, "it opened more lanes than the limit");
  return channel.wireup.lanes.emplace_back(LaneState{.lane = {.id = id}});
}

void find_pairs(const Engine& engine, Channel& channel) {
  const auto is_pair = [](const LaneState& state) { return role_of(state) == rail::Role::pair; };
  if (std::ranges::any_of(channel.wireup.lanes, is_pair)) return;
  for (rail::Rail* const rail : engine.options.rails) {
    add_lanes(channel, *rail, rail->lanes(channel.wireup.address, true));
  }
  channel.wireup.pairs_links = std::ranges::any_of(channel.wireup.lanes, is_pair);
}

bool any_proven(const Channel& channel) noexcept {
  return std::ranges::any_of(channel.wireup.lanes, [](const LaneState& state) {
    return state.proven && makes_contact(state);
  });
}

Time dial(Engine& engine, Channel& channel) {
  if (channel.wireup.was_up && !any_link(channel, is_healthy)) find_sole_ways(engine, channel);
  Time next = never;
  // The slowest comes first: of two that are due, the quicker has had its tries.
  for (auto state = channel.wireup.lanes.rbegin(); state != channel.wireup.lanes.rend(); ++state) {
    if (!may_dial(engine, channel, *state)) continue;
    if (state->retry_at <= engine.now &&
        (makes_contact(*state) || !hesitates(engine, channel, *state))) {
      dial_lane(engine, channel, *state);
    } else {
      next = std::min(next, state->retry_at);
    }
  }
  return next;
}

void note_failed_dial(Engine& engine, Channel& channel, const LinkState& link_state,
                      rail::Loss loss) {
  if (is_introduced(link_state)) return note_failed_introduction(engine, channel, link_state, loss);
  const bool absent = loss == rail::Loss::absent;
  const bool crowded = loss == rail::Loss::crowded;
  LaneState& state = lane_state(channel, link_state.lane);
  // The address that worked before speaks for its rivals, which may never answer.
  const bool conclusive = absent && state.proven && state.route == link_state.link->route;
  if (absent) note_refusal(engine, link_state);
  channel.links.for_each([&](LinkState& rival) {
    if (rival.wireup.epoch != link_state.wireup.epoch || rival.stage != LinkState::Stage::opening)
      return;
    if (conclusive) return close_link(rival);
    if (is_open_route(channel, link_state.link->route))
      rival.wireup.deadline = std::min(rival.wireup.deadline, engine.now + rival_patience);
  });
  state.only_absent = conclusive || (state.only_absent && absent);
  if (has_live_link(engine, channel, link_state.lane)) return;
  state.absent = state.only_absent;
  const Duration back_off = milliseconds(1U << std::min(state.failures++, 13U));
  const bool untried_pair = role_of(state) == rail::Role::pair && !state.proven && !state.sole_way;
  state.retry_at = engine.now + std::min(back_off, untried_pair ? longest_back_off_of_untried_pair
                                                                : longest_back_off);
  state.worn_out =
      state.absent || state.failures >= (crowded ? tries_when_crowded : tries_per_tier);
  if (crowded && !state.worn_out) channel.wireup.out_of_reach = {};
}

std::string fates_of(const Channel& channel) {
  std::string text;
  for (const LaneState& state : channel.wireup.lanes) {
    if (text.find(state.fate) == std::string::npos) text += (text.empty() ? "" : "; ") + state.fate;
  }
  return text;
}

// Until a handshake has proved the address that we hold, another secret or more IP addresses
// replace it.
void revise_address(Engine& engine, PeerRecord& record, ConstBytes address,
                    const wire::AddressInfo& info) {
  const wire::AddressInfo known = wire::decode(record.address);
  const bool same = wire::same_secret(info.secret, known.secret);
  Channel* const channel = record.channel.get();
  if (channel != nullptr && channel->wireup.peer_incarnation != 0) {
    if (same) return;
    throw Error(Status::invalid_argument,
                "the address names a connected peer, but holds another secret; get it afresh");
  }
  if (same && info.ips.size() <= known.ips.size()) return;
  if (channel != nullptr) {
    update_address(engine, *channel, address, info);
  } else {
    record.address.assign(address.begin(), address.end());
  }
}

void open_wireup(const Engine& engine, Channel& channel) {
  channel.wireup.address = wire::decode(channel.record->address);
  channel.wireup.checked_at = engine.now;
  find_lanes(engine, channel);
}

}  // namespace polyrail::engine
