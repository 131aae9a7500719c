#include "engine/core/events.h"

#include "engine/core/completions.h"
#include "engine/core/confine.h"
#include "engine/core/naming.h"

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

void tell_of_link(Engine& engine, const LinkState& link_state, EventKind kind, LogLevel level,
                  std::string_view detail) noexcept {
  const Channel& channel = *link_state.channel;
  const std::string& rail = link_state.link->traffic->name;
  if (link_state.control) {
    return engine.log.write(LogLevel::debug, "{}: {} of the control connection on {}: {}",
                            PeerName{channel.record}, to_string(kind), rail, detail);
  }
  engine.log.write(level, "{}: {} on {}{}{}", PeerName{channel.record}, to_string(kind), rail,
                   detail.empty() ? "" : ": ", detail);
  record_event(engine, [&] {
    return Event{.kind = kind,
                 .peer = channel.peer,
                 .rail = rail,
                 .detail = with_origin(*channel.record, detail)};
  });
}

void tell_of_peer(Engine& engine, const Channel& channel, EventKind kind, Status status,
                  std::string_view detail) noexcept {
  record_event(engine, [&] {
    return Event{.kind = kind,
                 .peer = channel.peer,
                 .detail = with_origin(*channel.record, detail),
                 .status = status};
  });
}

}  // namespace polyrail::engine
