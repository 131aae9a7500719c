#include "engine/tending.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/calling.h"
#include "engine/dialling.h"
#include "engine/ending.h"
#include "engine/gpu_mapping.h"
#include "engine/job_ending.h"
#include "engine/lending.h"
#include "engine/liveness.h"
#include "engine/primary.h"
#include "engine/recovery.h"
#include "engine/write_lease.h"

namespace polyrail::engine {
namespace {

using std::chrono::milliseconds;

constexpr Duration longest_check = std::chrono::seconds(1);
constexpr Duration longest_busy_check = milliseconds(100);
// Above the 40 ms for which TCP may hold an acknowledgement back.
constexpr Duration least_silence = milliseconds(60);
// A new link that has gone this long without silence carries more than handshakes.
constexpr Duration proving_time = milliseconds(300);
// For the rail to find out who holds a link that has not been answered.
constexpr Duration witness_patience = std::chrono::seconds(1);

bool has_jobs(const Channel& channel) {
  const OneSided& state = channel.one_sided;
  return state.unfinished != 0 || !state.serving.empty() || !state.lookups.empty() ||
         !state.held.empty();
}

bool has_work(const Channel& channel) {
  return !channel.retention.empty() || !channel.backlog.empty() || !channel.awaiting.empty() ||
         !channel.receiving.empty() || !channel.control.empty() || !channel.stash.pulls.empty() ||
         has_jobs(channel);
}

void stay_alert_if_busy(const Engine& engine, Channel& channel) {
  const std::uint64_t traffic =
      channel.bytes_sent + channel.bytes_received + channel.next_in + channel.next_out;
  if (std::exchange(channel.traffic_seen, traffic) != traffic || channel.unacked_bytes != 0) {
    channel.alert_until = engine.now + alert_time;
  }
}

void examine(Engine& engine, Port& port) {
  const rail::Health health = port.link->health(engine.now);
  const bool silent = health.silence >= least_silence + (4 * health.round_trip);
  port.round_trip = health.round_trip;
  port.gauge.round_trip = health.least_round_trip;
  port.gauge.adapt(health.drained, engine.now);
  if (health.silence > Duration::zero() && !silent)
    port.channel->alert_until = engine.now + alert_time;
  if (port.stage != Port::Stage::up) {
    if (health.no_carrier || health.silence >= (suspect_patience / 2) + (4 * health.round_trip)) {
      lose_link(engine, port, rail::Loss::broken, "it does not answer");
    }
  } else if (health.no_carrier && any_other_port(port, is_healthy)) {
    lose_link(engine, port, rail::Loss::broken, "it has no carrier");
  } else if (!port.suspect && (silent || health.no_carrier)) {
    suspect_link(engine, port, health.no_carrier ? "it has no carrier" : "it does not answer");
  } else if (port.suspect && !health.no_carrier && health.silence < least_silence) {
    trust_link(engine, port);
  } else if (is_healthy(port) && health.silence == Duration::zero() &&
             engine.now - port.since >= proving_time) {
    port.channel->fell_silent = false;
    lane_state(*port.channel, port.lane).unreachable = false;
  }
}

struct Contact {
  bool up = false;        // a healthy link is
  bool alive = false;     // or the peer's kernel holds a link that its engine has yet to answer
  bool control = false;   // a control connection is up
  bool greeting = false;  // somebody holds a link whose handshake is not over
};

// A control connection shows that the peer lives, which is no use once its ports are out of reach.
// And a device goes on answering for a process that has died, if a child keeps it open.
Contact contact_of(Engine& engine, Channel& channel) {
  Contact contact;
  const bool abandoned = seems_absent(channel) && !channel.retention.empty();
  channel.ports.for_each([&](const Port& port) {
    if (port.stage < Port::Stage::welcomed || port.suspect) return;
    if (is_rdma(port) && (port.stage != Port::Stage::up || abandoned)) return;
    if (port.control && port.stage == Port::Stage::up) {
      contact.control = true;
      contact.alive |= may_reach_by_rdma(channel);
      return;
    }
    contact.up |= port.stage == Port::Stage::up;
    contact.alive = true;
  });
  if (contact.alive) return contact;
  channel.ports.for_each([&](Port& port) {
    if (port.stage != Port::Stage::greeting || is_rdma(port)) return;
    contact.greeting = true;
    contact.alive |= is_held_by_endpoint(engine, port);
  });
  return contact;
}

// Silence closes a link only if it never came up, or another can take over. An idle link is
// examined too, or nobody would notice that its peer has vanished.
Contact check_links(Engine& engine, Channel& channel) {
  channel.ports.for_each([&](Port& port) {
    if (is_rdma(port) && port.stage != Port::Stage::up && port.deadline <= engine.now) {
      lose_link(engine, port, rail::Loss::crowded, "the peer does not answer");
    } else if (port.stage == Port::Stage::opening && !is_rdma(port)) {
      if (port.deadline <= engine.now)
        lose_link(engine, port, rail::Loss::broken, "it does not answer");
    } else {
      examine(engine, port);
    }
  });
  expire_dial_backs(engine, channel);
  review_refusals(engine, channel);
  const Contact contact = contact_of(engine, channel);
  channel.ports.for_each([&](Port& port) {
    if (contact.up && is_given_up(engine, port)) {
      lose_link(engine, port, rail::Loss::broken, "it does not answer");
    }
  });
  return contact;
}

// The first connection has done its job once a pair joins either of its ends.
void retire_first_link(Engine& engine, Channel& channel) {
  channel.ports.for_each([&](Port& first) {
    if (first.lane != rail::lanes::network.id || first.stage != Port::Stage::up) return;
    const bool replaced = any_port(channel, [&](const Port& pair) {
      return rail::lanes::is_pair(pair.lane) && is_healthy(pair) &&
             (pair.link->traffic == first.link->traffic || pair.link->route == first.link->route);
    });
    if (replaced) lose_link(engine, first, rail::Loss::broken, "a pair took its place");
  });
}

// Whether either side has a way to dial the other. Only the peer knows its own routes.
bool may_meet(const Engine& engine, const Channel& channel) {
  const wire::Card& own = engine.options.card;
  return !channel.ports.empty() || (own.port != 0 && channel.card.port != 0 && !own.ips.empty()) ||
         std::ranges::any_of(channel.lanes, [&](const LaneState& state) {
           return state.rail != nullptr && (channel.peer_incarnation != 0 || makes_contact(state));
         });
}

// Returns whether the channel has ended. A firewall can forge the reset by which a host says
// that nobody listens, so even then our writes have to outwait their lease.
bool give_up(Engine& engine, Channel& channel, const Contact& contact) {
  if (contact.alive) return false;
  const bool dead = (channel.primary == nullptr && is_absent(engine, channel)) ||
                    (seems_absent(channel) && channel.out_of_reach >= absence_patience);
  const bool overdue = channel.out_of_reach - (contact.greeting ? witness_patience : Duration{}) >=
                       engine.options.peer_timeout;
  if (!may_meet(engine, channel) || (contact.control && !has_rdma_lanes(channel))) {
    end_channel(engine, channel, Status::peer_unreachable,
                "no rail in common; compare `polyrail info` and POLYRAIL_RAILS on both sides");
  } else if (!dead && !overdue) {
    return false;
  } else if (may_any_write_land(engine, channel)) {
    engine.wake(channel, channel.lease_out.over_at);
  } else if (dead) {
    end_channel(engine, channel, Status::peer_dead,
                fmt::format("nobody listens at the address of endpoint {:016x} ({})",
                            channel.card.identity, fates_of(channel)));
  } else {
    const auto waited = std::chrono::duration_cast<milliseconds>(channel.out_of_reach);
    end_channel(engine, channel, Status::peer_unreachable,
                fmt::format("no link to peer {} (endpoint {:016x}) has worked for {} ms ({})",
                            channel.peer.index, channel.card.identity, waited.count(),
                            contact.greeting ? "whoever listens at its address does not answer"
                                             : fates_of(channel)));
  }
  return channel.ended;
}

void send_due_ack(Engine& engine, Channel& channel) {
  if (channel.ack_at > engine.now) {
    engine.wake(channel, channel.ack_at);
    return;
  }
  channel.ack_at = never;
  channel.ack_due |= channel.unacked_bytes != 0;
}

// On a common grid, so that many channels share one wake-up.
Time next_check(const Engine& engine, const Channel& channel, const Contact& contact) {
  bool busy = !contact.up || !channel.retention.empty() || !channel.receiving.empty() ||
              !channel.stash.pulls.empty() || has_jobs(channel);
  channel.ports.for_each([&](const Port& port) {
    busy |= port.suspect || port.stage != Port::Stage::up || !port.gauge.flights.empty();
  });
  busy |= channel.fell_silent || engine.now < channel.alert_until;
  Duration period = busy ? longest_busy_check : longest_check;
  if (channel.striping && engine.now < channel.alert_until) period = brisk_check;
  period = std::min(period, engine.options.peer_timeout / 10);
  return (engine.now / period + 1) * period;
}

}  // namespace

void tend(Engine& engine, Channel& channel) {
  if (engine.options.strict && !channel.detour.empty()) {
    end_channel(engine, channel, Status::slow_path,
                "strict mode forbids a slower rail, and the quicker one failed: " + channel.detour);
    return;
  }
  if (!channel.forbidden.empty()) end_forbidden(engine, channel);
  if (channel.ended) return;
  // A longer gap means that this process was stopped, which is no fault of the peer's.
  if (!channel.reachable) {
    channel.out_of_reach += std::min(engine.now - channel.tended_at, 2 * longest_busy_check);
  }
  channel.tended_at = engine.now;
  stay_alert_if_busy(engine, channel);
  send_due_ack(engine, channel);
  if (channel.primary != nullptr && channel.lossless) {
    channel.ports.for_each([](Port& port) {
      if (port.stage == Port::Stage::opening) close_port(port);
    });
    while (!channel.dial_backs.empty()) close_port(*channel.dial_backs.first());
    channel.calls.clear();
    channel.needs_tending = false;
    if (channel.gpu.sweep_at != never) sweep_mappings(engine, channel);
    return;
  }
  if (!channel.one_sided.serving.empty()) may_writes_land(engine, channel);
  request_lease(engine, channel);
  const Contact contact = check_links(engine, channel);
  if (channel.pairs_links) retire_first_link(engine, channel);
  choose_primary(engine, channel);
  channel.needs_tending = false;
  channel.reachable = contact.alive;
  if (contact.up && !channel.fell_silent) channel.out_of_reach = {};
  if (give_up(engine, channel, contact)) return;
  if (!has_work(channel) && engine.now >= channel.alert_until) channel.retention.trim();
  const Time next_dial = dial(engine, channel);
  engine.wake(channel, std::min(next_dial, next_check(engine, channel, contact)));
}

}  // namespace polyrail::engine
