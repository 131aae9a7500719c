#include "engine/events.h"

#include "engine/completions.h"
#include "engine/gaps.h"
#include "engine/guard.h"

namespace polyrail::engine {
namespace {

void announce_events(Engine& engine) {
  if (!engine.options.announce_events || engine.events_announced) return;
  Op& op = engine.ops.acquire();
  assign(op.result, {.operation = Operation::event});
  op.report = Report::always;
  publish(engine, op);
  engine.events_announced = true;
}

// `make` gives the event. Without the memory for it, it counts as missed.
template <typename Make>
void record_event(Engine& engine, Make make) noexcept {
  const auto work = [&] {
    Event& event = engine.events.emplace_back(make());
    event.time = std::chrono::steady_clock::time_point(engine.now);
    event.missed = std::exchange(engine.events_missed, 0);
    if (engine.events.size() > max_events) {
      engine.events[1].missed += engine.events.front().missed + 1;
      engine.events.pop_front();
    }
  };
  attempt(work, [&](Status, const char*) { ++engine.events_missed; });
  attempt([&] { announce_events(engine); }, [](Status, const char*) {});
}

}  // namespace

void tell_of_link(Engine& engine, const Port& port, EventKind kind, LogLevel level,
                  std::string_view detail) noexcept {
  const Peer peer = port.channel->peer;
  const std::string& rail = port.link->traffic->name;
  if (port.control) {
    return engine.log.write(LogLevel::debug, "peer {}: {} of the control connection on {}: {}",
                            peer.index, to_string(kind), rail, detail);
  }
  engine.log.write(level, "peer {}: {} on {}{}{}", peer.index, to_string(kind), rail,
                   detail.empty() ? "" : ": ", detail);
  record_event(engine, [&] {
    return Event{.kind = kind, .peer = peer, .rail = rail, .detail = std::string(detail)};
  });
}

void tell_of_peer(Engine& engine, const Channel& channel, EventKind kind, Status status,
                  std::string_view detail) noexcept {
  record_event(engine, [&] {
    return Event{
        .kind = kind, .peer = channel.peer, .detail = std::string(detail), .status = status};
  });
}

std::vector<Event> take_events(Engine& engine) {
  std::vector<Event> taken(std::move_iterator(engine.events.begin()),
                           std::move_iterator(engine.events.end()));
  for (const Event& event : taken) {
    PeerRecord* const record = engine.peers.find(event.peer);
    if (event.kind == EventKind::peer_down && record != nullptr && !engine.options.relayed &&
        record->untold && record->untold->has_event) {
      tell_of_gap(*record);
    }
  }
  engine.events.clear();
  engine.events_announced = false;
  return taken;
}

}  // namespace polyrail::engine
