#include "engine/stream/gaps.h"

#include <algorithm>

#include "engine/core/confine.h"

namespace polyrail::engine {

void note_gap(Channel& channel, Status status) noexcept {
  channel.record->untold->gap = status;
  channel.record->untold->has_event = channel.ended;
  channel.stream.send_credit.block(true);
}

// Without the memory for it, the application is only told once more.
void note_witness(PeerRecord& record, const Op& op) noexcept {
  attempt([&] { record.untold->witnesses.push_back(op.id()); }, [](Status, const char*) {});
}

void tell_of_gap(PeerRecord& record) noexcept {
  if (record.untold) record.untold->close_gap();
  if (record.channel) record.channel->stream.send_credit.block(false);
}

Status tell_status(PeerRecord& record) noexcept {
  if (record.status != Status::ok) tell_of_gap(record);
  return record.status;
}

Status admit_message(const Engine& engine, PeerRecord& record) noexcept {
  if (record.status != Status::ok) return tell_status(record);
  const Untold* const untold = record.untold.get();
  if (untold == nullptr || untold->gap == Status::ok) return Status::ok;
  const bool told =
      !engine.options.relayed && std::ranges::any_of(untold->witnesses, [&](std::uint64_t id) {
        return engine.ops.find(id) == nullptr;
      });
  const Status status = told ? Status::ok : untold->gap;
  tell_of_gap(record);
  return status;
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

void open_stream(const Engine& engine, Channel& channel, std::uint32_t credit_held) noexcept {
  channel.stream.receive_credit.open(engine.granted_credit(), credit_held);
  channel.stream.send_credit.block(channel.record->untold->gap != Status::ok);
}

}  // namespace polyrail::engine
