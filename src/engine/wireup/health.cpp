#include "engine/wireup/health.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/core/upcalls.h"
#include "engine/stream/primary.h"
#include "engine/wireup/accept.h"
#include "engine/wireup/connect.h"
#include "engine/wireup/liveness.h"
#include "engine/wireup/qp_exchange.h"
#include "engine/wireup/recovery.h"

namespace polyrail::engine {
namespace {

using std::chrono::milliseconds;

constexpr Duration longest_check = std::chrono::seconds(1);
constexpr Duration longest_busy_check = milliseconds(100);
// This is above the 40 ms for which TCP may hold an acknowledgement back.
constexpr Duration least_silence = milliseconds(60);
// A new link that has gone this long without silence carries more than handshakes.
constexpr Duration proving_time = milliseconds(300);
// The rail gets this long to find out who holds a link that has not been answered.
constexpr Duration witness_patience = std::chrono::seconds(1);

void stay_alert_if_busy(const Engine& engine, Channel& channel) {
  const std::uint64_t traffic = channel.bytes_sent + channel.bytes_received +
                                channel.stream.next_in + channel.stream.next_out;
  if (std::exchange(channel.wireup.traffic_seen, traffic) != traffic ||
      channel.stream.unacked_bytes != 0) {
    channel.wireup.alert_until = engine.now + alert_time;
  }
}

void examine(Engine& engine, LinkState& link_state) {
  const rail::Health health = link_state.link->health(engine.now, false);
  const bool silent = health.silence >= least_silence + (4 * health.round_trip);
  link_state.wireup.round_trip = health.round_trip;
  link_state.stream.estimator.set_round_trip(health.least_round_trip);
  link_state.stream.estimator.adapt(health.drained, engine.now);
  if (health.silence > Duration::zero() && !silent)
    link_state.channel->wireup.alert_until = engine.now + alert_time;
  if (link_state.stage != LinkState::Stage::up) {
    if (health.no_carrier || health.silence >= (suspect_patience / 2) + (4 * health.round_trip)) {
      lose_link(engine, link_state, rail::Loss::broken, "it does not answer");
    }
  } else if (health.no_carrier && any_other_link(link_state, is_healthy)) {
    lose_link(engine, link_state, rail::Loss::broken, "it has no carrier");
  } else if (!link_state.suspect && (silent || health.no_carrier)) {
    suspect_link(engine, link_state,
                 health.no_carrier ? "it has no carrier" : "it does not answer");
  } else if (link_state.suspect && !health.no_carrier && health.silence < least_silence) {
    trust_link(engine, link_state);
  } else if (is_healthy(link_state) && health.silence == Duration::zero() &&
             engine.now - link_state.wireup.since >= proving_time) {
    link_state.channel->wireup.fell_silent = false;
    lane_state(*link_state.channel, link_state.lane).unreachable = false;
  }
}

struct Contact {
  bool up = false;        // a healthy link is
  bool alive = false;     // or the peer's kernel holds a link that its engine has yet to answer
  bool control = false;   // a control connection is up
  bool greeting = false;  // somebody holds a link whose handshake is not over
};

// A control connection shows that the peer lives, which is no use once its links are out of reach.
// And a device goes on answering for a process that has died, if a child keeps it open.
Contact contact_of(Engine& engine, Channel& channel) {
  Contact contact;
  const bool abandoned = seems_absent(channel) && !channel.stream.retention.empty();
  channel.links.for_each([&](const LinkState& link_state) {
    if (link_state.stage < LinkState::Stage::welcomed || link_state.suspect) return;
    if (link_state.link->traits.offloaded &&
        (link_state.stage != LinkState::Stage::up || abandoned))
      return;
    if (link_state.control && link_state.stage == LinkState::Stage::up) {
      contact.control = true;
      contact.alive |= may_reach_by_introduction(channel);
      return;
    }
    contact.up |= link_state.stage == LinkState::Stage::up;
    contact.alive = true;
  });
  if (contact.alive) return contact;
  channel.links.for_each([&](LinkState& link_state) {
    if (link_state.stage != LinkState::Stage::greeting || link_state.link->traits.offloaded) return;
    contact.greeting = true;
    contact.alive |= is_held_by_endpoint(engine, link_state);
  });
  return contact;
}

// Silence closes a link only if it never came up, or another can take over. An idle link is
// examined too, or nobody would notice that its peer has vanished.
Contact check_links(Engine& engine, Channel& channel) {
  channel.links.for_each([&](LinkState& link_state) {
    if (is_introduced(link_state) && link_state.stage != LinkState::Stage::up &&
        link_state.wireup.deadline <= engine.now) {
      lose_link(engine, link_state, rail::Loss::crowded, "the peer does not answer");
    } else if (link_state.stage == LinkState::Stage::opening && !is_introduced(link_state)) {
      if (link_state.wireup.deadline <= engine.now)
        lose_link(engine, link_state, rail::Loss::broken, "it does not answer");
    } else {
      examine(engine, link_state);
    }
  });
  expire_dial_backs(engine, channel);
  review_refusals(engine, channel);
  const Contact contact = contact_of(engine, channel);
  channel.links.for_each([&](LinkState& link_state) {
    if (contact.up && is_given_up(engine, link_state)) {
      lose_link(engine, link_state, rail::Loss::broken, "it does not answer");
    }
  });
  return contact;
}

// The first connection has done its job once a pair joins either of its ends.
void retire_first_link(Engine& engine, Channel& channel) {
  channel.links.for_each([&](LinkState& first) {
    if (role_of(first) != rail::Role::any_route || first.stage != LinkState::Stage::up) return;
    const bool replaced = any_link(channel, [&](const LinkState& pair) {
      return role_of(pair) == rail::Role::pair && is_healthy(pair) &&
             (pair.link->traffic == first.link->traffic || pair.link->route == first.link->route);
    });
    if (replaced) lose_link(engine, first, rail::Loss::broken, "a pair took its place");
  });
}

// Whether either side has a way to dial the other. Only the peer knows its own routes.
bool may_meet(const Engine& engine, const Channel& channel) {
  const wire::AddressInfo& own = engine.options.info;
  return !channel.links.empty() ||
         (own.port != 0 && channel.wireup.address.port != 0 && !own.ips.empty()) ||
         std::ranges::any_of(channel.wireup.lanes, [&](const LaneState& state) {
           return state.rail != nullptr &&
                  (channel.wireup.peer_incarnation != 0 || makes_contact(state));
         });
}

// Returns whether the channel has ended. A firewall can forge the reset by which a host says
// that nobody listens, so even then our writes have to outwait their lease.
bool give_up(Engine& engine, Channel& channel, const Contact& contact, const Demand& demand) {
  if (contact.alive) return false;
  const bool dead = (channel.stream.primary == nullptr && is_absent(engine, channel)) ||
                    (seems_absent(channel) && channel.wireup.out_of_reach >= absence_patience);
  const bool overdue =
      channel.wireup.out_of_reach - (contact.greeting ? witness_patience : Duration{}) >=
      engine.options.peer_timeout;
  if (!may_meet(engine, channel) || (contact.control && !has_introduced_lanes(channel))) {
    end_channel(engine, channel, Status::peer_unreachable,
                "no rail in common; compare `polyrail info` and POLYRAIL_RAILS on both sides");
  } else if (!dead && !overdue) {
    return false;
  } else if (engine.now < demand.writes_land_until) {
    engine.wake(channel, demand.writes_land_until);
  } else if (dead) {
    end_channel(engine, channel, Status::peer_dead,
                fmt::format("nobody listens at the address of endpoint {:016x} ({})",
                            channel.wireup.address.identity, fates_of(channel)));
  } else {
    const auto waited = std::chrono::duration_cast<milliseconds>(channel.wireup.out_of_reach);
    end_channel(engine, channel, Status::peer_unreachable,
                fmt::format("no link to peer {} (endpoint {:016x}) has worked for {} ms ({})",
                            channel.peer.index, channel.wireup.address.identity, waited.count(),
                            contact.greeting ? "whoever listens at its address does not answer"
                                             : fates_of(channel)));
  }
  return channel.ended;
}

// Checks lie on a common grid, so that many channels share one wake-up.
Time next_check(const Engine& engine, const Channel& channel, const Contact& contact,
                const Demand& demand) {
  bool busy = !contact.up || !channel.stream.retention.empty() || demand.transfers;
  channel.links.for_each([&](const LinkState& link_state) {
    busy |= link_state.suspect || link_state.stage != LinkState::Stage::up ||
            !link_state.stream.estimator.inflight().empty();
  });
  busy |= channel.wireup.fell_silent || engine.now < channel.wireup.alert_until;
  Duration period = busy ? longest_busy_check : longest_check;
  if (channel.stream.striping && engine.now < channel.wireup.alert_until) period = brisk_check;
  period = std::min(period, engine.options.peer_timeout / 10);
  return (engine.now / period + 1) * period;
}

}  // namespace

void check_health(Engine& engine, Channel& channel, const Demand& demand) {
  if (engine.options.strict && !channel.wireup.detour.empty()) {
    end_channel(
        engine, channel, Status::slow_path,
        "strict mode forbids a slower rail, and the quicker one failed: " + channel.wireup.detour);
    return;
  }

  // A longer gap means that this process was stopped, which is no fault of the peer's.
  if (!channel.wireup.reachable) {
    channel.wireup.out_of_reach +=
        std::min(engine.now - channel.wireup.checked_at, 2 * longest_busy_check);
  }
  channel.wireup.checked_at = engine.now;
  stay_alert_if_busy(engine, channel);

  if (channel.stream.primary != nullptr && channel.stream.lossless) {
    channel.links.for_each([](LinkState& link_state) {
      if (link_state.stage == LinkState::Stage::opening) close_link(link_state);
    });
    while (!channel.wireup.dial_backs.empty()) close_link(*channel.wireup.dial_backs.first());
    channel.wireup.qp_requests.clear();
    channel.needs_health_check = false;
    return;
  }

  const Contact contact = check_links(engine, channel);
  if (channel.wireup.pairs_links) retire_first_link(engine, channel);
  choose_primary(engine, channel);
  channel.needs_health_check = false;
  channel.wireup.reachable = contact.alive;
  if (contact.up && !channel.wireup.fell_silent) channel.wireup.out_of_reach = {};
  if (give_up(engine, channel, contact, demand)) return;
  if (!demand.transfers && engine.now >= channel.wireup.alert_until)
    channel.stream.retention.trim();
  const Time next_dial = dial(engine, channel);
  engine.wake(channel, std::min(next_dial, next_check(engine, channel, contact, demand)));
}

}  // namespace polyrail::engine
