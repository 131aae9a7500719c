#include "engine/recovery.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/asking.h"
#include "engine/bulk.h"
#include "engine/dialling.h"
#include "engine/ending.h"
#include "engine/events.h"
#include "engine/liveness.h"
#include "engine/primary.h"
#include "engine/receipts.h"
#include "engine/transmit.h"

namespace polyrail::engine {
namespace {

using Stage = Port::Stage;

// A link that has failed carries no numbered frames for this long, doubled for each recent failure.
constexpr Duration first_probation = std::chrono::seconds(1);
constexpr unsigned most_doublings = 5;
constexpr Duration failures_forgotten_after = std::chrono::seconds(60);
constexpr Duration first_redial_pause = std::chrono::milliseconds(10);

// `taken` has come up. Only shared memory is quicker than RDMA.
void look_for_detour(Engine& engine, Channel& channel, const LaneState& taken, const Port& port) {
  const std::uint8_t tier = is_rdma(port) ? rail::lanes::loopback.tier : taken.lane.tier;
  const auto failed = std::ranges::find_if(channel.lanes, [&](const LaneState& state) {
    return state.lane.tier < tier && state.failures != 0;
  });
  if (port.link->traits.lossless || is_rdma(port)) channel.detour.clear();
  if (failed != channel.lanes.end() && !port.link->traits.lossless)
    note_detour(engine, channel, *failed, *port.link);
}

std::string cause_of(const Port& port, std::string_view why) {
  const std::string far_end = port.link->far_end();
  return far_end.empty() ? std::string(why) : fmt::format("to {}: {}", far_end, why);
}

std::string fate_of(const Port& port, std::string_view why) {
  const std::string& rail = port.link->traffic->name;
  std::string fate =
      why.starts_with(rail) ? std::string(why) : fmt::format("{} {}", rail, cause_of(port, why));
  const std::string_view advice = port.link->traits.advice;
  if (!advice.empty() && !lane_state(*port.channel, port.lane).proven)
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

void welcome_back(Engine& engine, Port& port, LaneState& state) {
  Channel& channel = *port.channel;
  if (state.flaps != 0) port.trusted_from = engine.now + (first_probation * doublings(state));
  state.failures = 0;
  state.worn_out = false;
  state.absent = false;
  state.fate.clear();
  port.since = engine.now;
  discredit_refusals(port);
  if (!channel.fell_silent) channel.out_of_reach = {};
  channel.reachable = true;
  choose_primary(engine, channel);
  // One that fell silent last has kept its work.
  channel.ports.for_each([](Port& other) {
    if (other.suspect) take_work_from(other);
  });
  request_tending(engine, channel);
  tell_of_link(engine, port, EventKind::link_up,
               state.flaps != 0 ? LogLevel::info : LogLevel::debug, port.link->far_end());
}

// The first connection, once a pair of interfaces has taken its place.
bool gives_way(const Port& port) {
  return port.lane == rail::lanes::network.id && !port.suspect &&
         any_port(*port.channel, is_working_pair);
}

void report_loss(Engine& engine, Port& port, std::string_view why) {
  if (gives_way(port)) {
    engine.log.write(LogLevel::debug, "peer {}: its first link has given way to a pair",
                     port.channel->peer.index);
    return;
  }
  LaneState& state = lane_state(*port.channel, port.lane);
  if (!port.suspect) note_failure(engine, state);
  ++port.link->traffic->lost;
  // With no other link, it is the peer's failure that gets the warning, should it come to that.
  const bool replaced = any_other_port(
      port, [&](const Port& other) { return carries_payload(other) && other.lane != port.lane; });
  // A peer that has yet to notice that its pair is dead retires each new first link at once.
  const bool unwanted =
      port.lane == rail::lanes::network.id && port.channel->striping && state.flaps > 1;
  // A device that fails each link as soon as it is used has to run the peer timeout down too.
  state.unreachable = true;
  port.channel->fell_silent |= is_rdma(port) && !any_other_port(port, is_healthy);
  if (replaced || unwanted || is_rdma(port))
    state.retry_at = engine.now + (first_redial_pause * doublings(state));
  // A peer that dies loses all its links at once, and one warning will do.
  const bool warns = replaced && engine.now >= port.channel->warn_from;
  if (warns) port.channel->warn_from = engine.now + std::chrono::milliseconds(100);
  tell_of_link(engine, port, EventKind::link_down, warns ? LogLevel::warn : LogLevel::info,
               cause_of(port, why));
}

void pull_again(Engine& engine, Channel& channel) {
  channel.receiving.for_each([&](Op& receive) {
    if (receive.state == State::receiving && receive.transfer->pulled)
      pull(engine, channel, receive);
  });
  channel.one_sided.serving.for_each([&](Op& write) {
    if (write.transfer->pulled) pull(engine, channel, write);
  });
  for (const auto& [send, stash] : channel.stash.pulls) pull(engine, channel, *stash);
  repeat_reads(engine, channel);
}

}  // namespace

void note_detour(Engine& engine, Channel& channel, const LaneState& failed,
                 const rail::Link& link) {
  constexpr std::string_view kind = "rails";
  if (!channel.detour.empty()) return;
  channel.detour = failed.fate;
  ++channel.fallbacks;
  if (engine.options.strict || std::ranges::count(engine.told_of, kind) != 0) return;
  engine.told_of.push_back(kind);
  engine.log.write(LogLevel::warn, "peer {} is reached by {}, as a quicker way failed: {}",
                   channel.peer.index, link.traffic->name, failed.fate);
}

void bring_up(Engine& engine, Port& port) {
  Channel& channel = *port.channel;
  LaneState& state = lane_state(channel, port.lane);
  port.stage = Stage::up;
  ++port.link->traffic->links;
  state.proven = true;
  state.route = port.link->route;
  state.hesitated = false;
  state.unreachable &= channel.fell_silent;
  if (port.control) return welcome_back(engine, port, state);
  if (!std::exchange(channel.was_up, true)) tell_of_peer(engine, channel, EventKind::peer_up);
  look_for_detour(engine, channel, state, port);
  const bool lossy = !port.link->traits.lossless;
  if (lossy) port.gauge.round_trip = port.link->health(engine.now).least_round_trip;
  state.round_trip = port.gauge.round_trip;
  channel.striping |=
      lossy && (rail::lanes::is_pair(port.lane) || any_other_port(port, carries_payload));
  welcome_back(engine, port, state);
}

void suspect_link(Engine& engine, Port& port, std::string_view why) {
  Channel& channel = *port.channel;
  LaneState& state = lane_state(channel, port.lane);
  port.suspect = true;
  port.since = engine.now;
  ++port.link->traffic->suspects;
  note_failure(engine, state);
  state.fate = fate_of(port, why);
  tell_of_link(engine, port, EventKind::link_suspect, LogLevel::info, cause_of(port, why));
  take_frames_from(engine, port);
  if (channel.primary != port.link) take_work_from(port);
  channel.fell_silent |= !port.control && !any_port(channel, is_healthy);
  // An idle link cannot fall silent. With something to deliver, all are judged at the same time.
  channel.ports.for_each([&](const Port& other) {
    if (is_healthy(other)) send_unnumbered(engine, channel, *other.link, wire::Type::ack);
  });
  channel.alert_until = engine.now + alert_time;
  engine.stir(channel);
}

void trust_link(Engine& engine, Port& port) {
  port.suspect = false;
  --port.link->traffic->suspects;
  port.channel->fell_silent &= port.control;
  welcome_back(engine, port, lane_state(*port.channel, port.lane));
}

void lose_link(Engine& engine, Port& port, rail::Loss loss, std::string_view why) {
  Channel& channel = *port.channel;
  const Stage stage = port.stage;
  if (stage == Stage::dialling_back) return close_port(port);
  if (stage == Stage::up && port.link->traits.lossless) {
    end_channel(engine, channel, loss == rail::Loss::died ? Status::peer_dead : Status::peer_reset,
                why);
    return;
  }
  if (stage == Stage::up) {
    report_loss(engine, port, why);
  } else {
    engine.log.write(LogLevel::debug, "peer {}: no link: {}", channel.peer.index,
                     fate_of(port, why));
  }
  close_port(port);
  if (stage == Stage::up) take_frames_from(engine, port);
  lane_state(channel, port.lane).fate = fate_of(port, why);
  request_tending(engine, channel);
  if (stage == Stage::opening || stage == Stage::greeting) {
    note_failed_dial(engine, channel, port, loss);
  } else if (stage == Stage::up) {
    take_work_from(port);
    const bool exact = !port.sent_unconfirmed;
    notify(engine, channel, wire::Fence{.epoch = port.epoch, .resends = exact ? 1U : 0U});
  }
}

// The peer sends no more on that link. Once we have closed it too, nothing more of it can land.
// Whatever has not, the peer sends again by itself if it knows what that is; else we pull again.
void on_fence(Engine& engine, Channel& channel, const wire::Fence& fence) {
  for (Port* port = channel.ports.first(); port != nullptr;) {
    Port& current = *std::exchange(port, channel.ports.next(*port));
    if (current.epoch != fence.epoch) continue;
    lose_link(engine, current, rail::Loss::broken, "the peer closed the link");
    if (channel.ended) return;
    port = channel.ports.first();
  }
  if (fence.resends == 0) pull_again(engine, channel);
}

}  // namespace polyrail::engine
