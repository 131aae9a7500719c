#include "engine/wireup/recovery.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/core/events.h"
#include "engine/core/naming.h"
#include "engine/core/upcalls.h"
#include "engine/stream/chunk_acks.h"
#include "engine/stream/control.h"
#include "engine/stream/primary.h"
#include "engine/stream/transmit.h"
#include "engine/wireup/accept.h"
#include "engine/wireup/connect.h"
#include "engine/wireup/liveness.h"

namespace polyrail::engine {
namespace {

using Stage = LinkState::Stage;

// A link that has failed carries no numbered frames for this long, doubled for each recent failure.
constexpr Duration first_probation = std::chrono::seconds(1);
constexpr unsigned most_doublings = 5;
constexpr Duration failures_forgotten_after = std::chrono::seconds(60);
constexpr Duration first_redial_pause = std::chrono::milliseconds(10);

// Notes whether a quicker lane than `taken`, which has come up, has failed.
void look_for_detour(Engine& engine, Channel& channel, const LaneState& taken,
                     const LinkState& link_state) {
  const rail::Traits& traits = link_state.link->traits;
  const rail::Tier tier = traits.low_latency ? rail::Tier::host : taken.lane.tier;
  const auto failed = std::ranges::find_if(channel.wireup.lanes, [&](const LaneState& state) {
    return state.lane.tier < tier && state.failures != 0;
  });
  if (traits.lossless || traits.low_latency) channel.wireup.detour.clear();
  if (failed != channel.wireup.lanes.end() && !traits.lossless)
    note_detour(engine, channel, *failed, *link_state.link);
}

std::string cause_of(const LinkState& link_state, std::string_view why) {
  const std::string& far_end = link_state.link->far_end;
  return far_end.empty() ? std::string(why) : fmt::format("to {}: {}", far_end, why);
}

std::string fate_of(const LinkState& link_state, std::string_view why) {
  const std::string& rail = link_state.link->traffic->name;
  std::string fate = why.starts_with(rail) ? std::string(why)
                                           : fmt::format("{} {}", rail, cause_of(link_state, why));
  const std::string_view advice = link_state.link->traits.advice;
  if (!advice.empty() && !lane_state(*link_state.channel, link_state.lane).proven)
    fate += fmt::format(" ({})", advice);
  return fate;
}

void note_failure(const Engine& engine, LaneState& state) {
  if (engine.now - state.failed_at > failures_forgotten_after) state.flaps = 0;
  state.failed_at = engine.now;
  ++state.flaps;
}

unsigned doublings(const LaneState& state) {
  return 1U << std::min(state.flaps - 1, most_doublings);
}

void welcome_back(Engine& engine, LinkState& link_state, LaneState& state) {
  Channel& channel = *link_state.channel;
  if (state.flaps != 0) link_state.trusted_from = engine.now + (first_probation * doublings(state));
  state.failures = 0;
  state.worn_out = false;
  state.absent = false;
  state.fate.clear();
  link_state.wireup.since = engine.now;
  discredit_refusals(link_state);
  if (!channel.wireup.fell_silent) channel.wireup.out_of_reach = {};
  channel.wireup.reachable = true;
  choose_primary(engine, channel);
  // The link that fell silent last has kept its work.
  channel.links.for_each([](LinkState& other) {
    if (other.suspect) take_work_from(other);
  });
  engine.request_health_check(channel);
  tell_of_link(engine, link_state, EventKind::link_up,
               state.flaps != 0 ? LogLevel::info : LogLevel::debug, link_state.link->far_end);
}

// Whether this is the first connection, and a pair of interfaces has taken its place.
bool gives_way(const LinkState& link_state) {
  return role_of(link_state) == rail::Role::any_route && !link_state.suspect &&
         any_link(*link_state.channel, is_working_pair);
}

void report_loss(Engine& engine, LinkState& link_state, std::string_view why) {
  if (gives_way(link_state)) {
    engine.log.write(LogLevel::debug, "{}: its first link has given way to a pair",
                     PeerName{link_state.channel->record});
    return;
  }
  LaneState& state = lane_state(*link_state.channel, link_state.lane);
  if (!link_state.suspect) note_failure(engine, state);
  ++link_state.link->traffic->lost;
  // With no other link, it is the peer's failure that gets the warning, should it come to that.
  const bool replaced = any_other_link(link_state, [&](const LinkState& other) {
    return carries_payload(other) && other.lane != link_state.lane;
  });
  // A peer that has yet to notice that its pair is dead retires each new first link at once.
  const bool unwanted = role_of(link_state) == rail::Role::any_route &&
                        link_state.channel->stream.striping && state.flaps > 1;
  // A device that fails each link as soon as it is used has to run the peer timeout down too.
  state.unreachable = true;
  link_state.channel->wireup.fell_silent |=
      is_introduced(link_state) && !any_other_link(link_state, is_healthy);
  if (replaced || unwanted || is_introduced(link_state))
    state.retry_at = engine.now + (first_redial_pause * doublings(state));
  // A peer that dies loses all its links at once, and one warning will do.
  const bool warns = replaced && engine.now >= link_state.channel->wireup.warn_from;
  if (warns) link_state.channel->wireup.warn_from = engine.now + std::chrono::milliseconds(100);
  tell_of_link(engine, link_state, EventKind::link_down, warns ? LogLevel::warn : LogLevel::info,
               cause_of(link_state, why));
}

}  // namespace

void note_detour(Engine& engine, Channel& channel, const LaneState& failed,
                 const rail::Link& link) {
  if (!channel.wireup.detour.empty()) return;
  channel.wireup.detour = failed.fate;
  ++channel.fallbacks;
  if (engine.options.strict || !engine.told_of.is_new("rails")) return;
  engine.log.write(LogLevel::warn, "{} is reached by {}, as a quicker way failed: {}",
                   PeerName{channel.record}, link.traffic->name, failed.fate);
}

void bring_up(Engine& engine, LinkState& link_state) {
  Channel& channel = *link_state.channel;
  LaneState& state = lane_state(channel, link_state.lane);
  link_state.stage = Stage::up;
  ++link_state.link->traffic->links;
  state.proven = true;
  state.route = link_state.link->route;
  state.hesitated = false;
  state.unreachable &= channel.wireup.fell_silent;
  if (link_state.control) return welcome_back(engine, link_state, state);
  if (!std::exchange(channel.wireup.was_up, true))
    tell_of_peer(engine, channel, EventKind::peer_up);
  look_for_detour(engine, channel, state, link_state);
  const bool lossy = !link_state.link->traits.lossless;
  if (lossy)
    link_state.stream.estimator.set_round_trip(
        link_state.link->health(engine.now, false).least_round_trip);
  state.round_trip = link_state.stream.estimator.round_trip();
  if (lossy &&
      (role_of(link_state) == rail::Role::pair || any_other_link(link_state, carries_payload)))
    begin_striping(channel);
  welcome_back(engine, link_state, state);
}

void suspect_link(Engine& engine, LinkState& link_state, std::string_view why) {
  Channel& channel = *link_state.channel;
  LaneState& state = lane_state(channel, link_state.lane);
  link_state.suspect = true;
  link_state.wireup.since = engine.now;
  ++link_state.link->traffic->suspects;
  note_failure(engine, state);
  state.fate = fate_of(link_state, why);
  tell_of_link(engine, link_state, EventKind::link_suspect, LogLevel::info,
               cause_of(link_state, why));
  take_frames_from(engine, link_state);
  if (channel.stream.primary != link_state.link) take_work_from(link_state);
  channel.wireup.fell_silent |= !link_state.control && !any_link(channel, is_healthy);
  // An idle link cannot fall silent. With something to deliver, all are judged at the same time.
  channel.links.for_each([&](const LinkState& other) {
    if (is_healthy(other)) send_unnumbered(engine, channel, *other.link, wire::Type::ack);
  });
  channel.wireup.alert_until = engine.now + alert_time;
  engine.schedule(channel);
}

void trust_link(Engine& engine, LinkState& link_state) {
  link_state.suspect = false;
  --link_state.link->traffic->suspects;
  link_state.channel->wireup.fell_silent &= link_state.control;
  welcome_back(engine, link_state, lane_state(*link_state.channel, link_state.lane));
}

void lose_link(Engine& engine, LinkState& link_state, rail::Loss loss, std::string_view why) {
  Channel& channel = *link_state.channel;
  const Stage stage = link_state.stage;
  if (stage == Stage::dialling_back) return close_link(link_state);
  if (stage == Stage::up && link_state.link->traits.lossless) {
    end_channel(engine, channel, loss == rail::Loss::died ? Status::peer_dead : Status::peer_reset,
                why);
    return;
  }
  if (stage == Stage::up) {
    report_loss(engine, link_state, why);
  } else {
    engine.log.write(LogLevel::debug, "{}: no link: {}", PeerName{channel.record},
                     fate_of(link_state, why));
  }
  close_link(link_state);
  if (stage == Stage::up) take_frames_from(engine, link_state);
  lane_state(channel, link_state.lane).fate = fate_of(link_state, why);
  engine.request_health_check(channel);
  if (stage == Stage::opening || stage == Stage::greeting) {
    note_failed_dial(engine, channel, link_state, loss);
  } else if (stage == Stage::up) {
    take_work_from(link_state);
    const bool exact = !link_state.bulk.sent_unconfirmed;
    notify(engine, channel,
           wire::LinkClosed{.epoch = link_state.wireup.epoch, .resends = exact ? 1U : 0U});
  }
}

// The peer sends no more on that link. Once we have closed it too, nothing more of it can land.
void on_link_closed(Engine& engine, Channel& channel, const wire::LinkClosed& closed) {
  for (LinkState* link_state = channel.links.first(); link_state != nullptr;) {
    LinkState& current = *std::exchange(link_state, channel.links.next(*link_state));
    if (current.wireup.epoch != closed.epoch) continue;
    lose_link(engine, current, rail::Loss::broken, "the peer closed the link");
    if (channel.ended) return;
    link_state = channel.links.first();
  }
}

void quiesce_loans(Engine& engine, Channel& channel) noexcept {
  confined(engine, channel, [&] {
    channel.links.for_each([&](LinkState& link_state) {
      if (link_state.link->traits.lends)
        lose_link(engine, link_state, rail::Loss::broken, "a send failed while it was lent");
    });
  });
}

}  // namespace polyrail::engine
