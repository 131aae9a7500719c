#include "engine/recovery.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/asking.h"
#include "engine/bulk.h"
#include "engine/dialling.h"
#include "engine/ending.h"
#include "engine/transmit.h"

namespace polyrail::engine {
namespace {

using Stage = Port::Stage;

constexpr Duration longest_check = std::chrono::seconds(1);
constexpr Duration longest_busy_check = std::chrono::milliseconds(100);

// A retained frame must fit whichever link it is sent again on.
std::size_t eager_limit_of(const Engine& engine, const rail::Link& link) {
  std::size_t frame = link.traits.max_frame;
  for (const rail::Rail* const rail : engine.options.rails) {
    const rail::Traits traits = rail->traits();
    if (!link.traits.lossless && !traits.lossless) frame = std::min(frame, traits.max_frame);
  }
  return frame - wire::max_eager_overhead;
}

// The first link that came up, unless a lossless one has.
void choose_primary(const Engine& engine, Channel& channel) {
  channel.ports.for_each([&](Port& port) {
    if (port.stage != Stage::up) return;
    if (channel.primary == nullptr || (port.link->traits.lossless && !channel.lossless)) {
      channel.primary = port.link;
      channel.rings = port.link->rings;
      channel.traffic = port.link->traffic;
      channel.lossless = port.link->traits.lossless;
      channel.eager_limit = eager_limit_of(engine, *port.link);
      channel.retention.resend_all();
    }
  });
}

void note_detour(Engine& engine, Channel& channel, const LaneState& taken, const rail::Link& link) {
  constexpr std::string_view kind = "rails";
  const auto failed = std::ranges::find_if(channel.lanes, [&](const LaneState& state) {
    return state.lane.tier < taken.lane.tier && state.failures != 0;
  });
  if (link.traits.lossless) channel.detour.clear();
  if (failed == channel.lanes.end() || link.traits.lossless) return;
  channel.detour = failed->fate;
  ++channel.fallbacks;
  if (engine.options.strict || std::ranges::count(engine.told_of, kind) != 0) return;
  engine.told_of.push_back(kind);
  engine.log.write(LogLevel::warn, "peer {} is reached by {}, as a quicker way failed: {}",
                   channel.peer.index, link.traffic->name, failed->fate);
}

bool has_jobs(const Channel& channel) {
  const OneSided& state = channel.one_sided;
  return state.unfinished != 0 || !state.serving.empty() || !state.lookups.empty();
}

bool has_work(const Channel& channel) {
  return !channel.retention.empty() || !channel.backlog.empty() || !channel.awaiting.empty() ||
         !channel.posted.empty() || !channel.receiving.empty() || !channel.control.empty() ||
         has_jobs(channel);
}

struct Reach {
  bool up = false;     // a healthy link is
  bool alive = false;  // or the peer's kernel holds a link that its engine has yet to answer
};

// Silence closes a link only if it never came up, or another can take over.
Reach check_links(Engine& engine, Channel& channel) {
  const bool probe = has_work(channel);
  Reach reach;
  std::vector<Port*> silent;
  channel.ports.for_each([&](Port& port) {
    if (port.stage == Stage::opening) {
      if (port.deadline <= engine.now) silent.push_back(&port);
    } else if ((probe || port.stage != Stage::up) && !port.link->healthy()) {
      silent.push_back(&port);
    } else {
      reach.alive = true;
      reach.up |= port.stage == Stage::up;
    }
  });
  for (Port* const port : silent) {
    constexpr std::string_view fate = "it does not answer";
    if (port->stage == Stage::up && !reach.up) {
      lane_state(channel, port->lane).fate = fate;
    } else if (port->stage != Stage::closed) {
      lose_link(engine, *port, rail::Loss::broken, fate);
    }
  }
  return reach;
}

std::string fates_of(const Channel& channel) {
  std::string text;
  for (const LaneState& state : channel.lanes) {
    if (!state.fate.empty()) text += (text.empty() ? "" : "; ") + state.fate;
  }
  return text;
}

// Returns whether the channel has ended.
bool give_up(Engine& engine, Channel& channel, const Reach& reach) {
  if (reach.alive) return false;
  const bool dialable = std::ranges::any_of(channel.lanes, &LaneState::rail);
  if (channel.ports.empty() && !dialable) {
    end_channel(engine, channel, Status::peer_unreachable,
                "no rail in common; compare `polyrail info` and POLYRAIL_RAILS on both sides");
  } else if (channel.primary == nullptr && is_absent(channel)) {
    end_channel(engine, channel, Status::peer_dead,
                fmt::format("nobody listens at its address ({})", fates_of(channel)));
  } else if (channel.out_of_reach >= engine.options.peer_timeout) {
    const auto waited = std::chrono::duration_cast<std::chrono::milliseconds>(channel.out_of_reach);
    end_channel(
        engine, channel, Status::peer_unreachable,
        fmt::format("no link has worked for {} ms ({})", waited.count(), fates_of(channel)));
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
Time next_check(const Engine& engine, const Channel& channel, const Reach& reach) {
  const bool busy =
      !reach.up || !channel.retention.empty() || !channel.receiving.empty() || has_jobs(channel);
  const Duration period =
      std::min(engine.options.peer_timeout / 10, busy ? longest_busy_check : longest_check);
  return (engine.now / period + 1) * period;
}

}  // namespace

void bring_up(Engine& engine, Port& port) {
  Channel& channel = *port.channel;
  LaneState& state = lane_state(channel, port.lane);
  port.stage = Stage::up;
  ++port.link->traffic->links;
  engine.log.write(LogLevel::debug, "peer {}: link up on {}", channel.peer.index,
                   port.link->traffic->name);
  note_detour(engine, channel, state, *port.link);
  state.proven = true;
  state.route = port.link->route;
  state.failures = 0;
  state.worn_out = false;
  state.absent = false;
  state.fate.clear();
  channel.out_of_reach = {};
  channel.reachable = true;
  choose_primary(engine, channel);
  request_tending(engine, channel);
}

void lose_link(Engine& engine, Port& port, rail::Loss loss, std::string_view why) {
  Channel& channel = *port.channel;
  const Stage stage = port.stage;
  engine.log.write(stage == Stage::up ? LogLevel::info : LogLevel::debug, "peer {}: link lost: {}",
                   channel.peer.index, why);
  if (stage == Stage::up && port.link->traits.lossless) {
    end_channel(engine, channel, Status::peer_dead, why);
    return;
  }
  close_port(port);
  lane_state(channel, port.lane).fate = why;
  request_tending(engine, channel);
  if (stage == Stage::opening || stage == Stage::greeting) {
    note_failed_dial(engine, channel, port, loss);
  } else if (stage == Stage::up) {
    if (channel.primary == port.link) channel.primary = nullptr;
    choose_primary(engine, channel);
    channel.ack_due = true;  // the last one may be lost, and the credit that rode on it
    notify(engine, channel, wire::Fence{.epoch = port.epoch});
  }
}

// The peer sends no more on that link. Once we have closed it too, nothing more of it can land,
// and whatever has not is pulled again.
void on_fence(Engine& engine, Channel& channel, const wire::Fence& fence) {
  for (Port* port = channel.ports.first(); port != nullptr;) {
    Port& current = *std::exchange(port, channel.ports.next(*port));
    if (current.epoch != fence.epoch) continue;
    lose_link(engine, current, rail::Loss::broken, "the peer closed the link");
    if (channel.ended) return;
    port = channel.ports.first();
  }
  channel.receiving.for_each([&](Op& receive) {
    if (receive.state == State::receiving && receive.transfer->pulled)
      pull(engine, channel, receive);
  });
  channel.one_sided.serving.for_each([&](Op& write) {
    if (write.transfer->pulled) pull(engine, channel, write);
  });
  repeat_reads(engine, channel);
}

void tend(Engine& engine, Channel& channel) {
  if (engine.options.strict && !channel.detour.empty()) {
    end_channel(engine, channel, Status::slow_path,
                "strict mode forbids a slower rail, and the quicker one failed: " + channel.detour);
    return;
  }
  // A longer gap means that this process was stopped, which is no fault of the peer's.
  if (!channel.reachable) {
    channel.out_of_reach += std::min(engine.now - channel.tended_at, 2 * longest_busy_check);
  }
  channel.tended_at = engine.now;
  send_due_ack(engine, channel);
  if (channel.primary != nullptr && channel.lossless) {
    channel.ports.for_each([](Port& port) {
      if (port.stage == Stage::opening) close_port(port);
    });
    channel.needs_tending = false;
    return;
  }
  engine.posted.pass_over_all();  // so that has_work() sees this channel's receives
  const Reach reach = check_links(engine, channel);
  channel.needs_tending = false;
  channel.reachable = reach.alive;
  if (reach.up) channel.out_of_reach = {};
  if (give_up(engine, channel, reach)) return;
  if (!has_work(channel)) channel.retention.trim();
  engine.wake(channel, std::min(dial(engine, channel), next_check(engine, channel, reach)));
}

}  // namespace polyrail::engine
