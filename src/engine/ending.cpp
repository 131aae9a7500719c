#include "engine/ending.h"

#include "base/bytes.h"
#include "engine/events.h"
#include "engine/gpu_mapping.h"
#include "engine/guard.h"
#include "engine/importing.h"
#include "engine/job_ending.h"
#include "engine/receiving.h"
#include "engine/rendezvous.h"
#include "engine/sending.h"
#include "engine/serving.h"

namespace polyrail::engine {
namespace {

// Those that await a `done` are counted as ops.
std::uint64_t count_retained_messages(const Channel& channel) {
  std::uint64_t count = 0;
  channel.retention.for_each([&](ConstBytes frame) {
    const auto header = load<wire::Header>(frame.data());
    if (header.type == wire::Type::eager && (header.flags & wire::flag::confirm) == 0) ++count;
  });
  return count;
}

std::uint64_t end_sends(Engine& engine, Channel& channel, Status status) {
  std::uint64_t count = 0;
  for (List<Op, Owned>* const list : {&channel.awaiting, &channel.backlog}) {
    for (; !list->empty(); ++count) end_send(engine, *list->first(), status);
  }
  return count;
}

void end_receives(Engine& engine, Channel& channel, Status status) {
  while (Op* const receive = channel.receiving.pop()) {
    receive->channel = nullptr;
    if (receive->state == State::receiving) end_receive(engine, *receive, status);
  }
  while (!channel.posted.empty()) end_posted(engine, *channel.posted.first(), status);
  // An envelope stays, as a failed message. Without it, a later message would take its receive.
  channel.record->messages.for_each([&](Op& message) {
    if (message.channel != &channel) return;
    message.channel = nullptr;
    if (message.envelope) message.result.status = status;
  });
}

void record_failure(Engine& engine, PeerRecord& record, Status status, std::string_view why) {
  if (record.standing == Standing::removed) {
    engine.peers.vacate(record);
    return;
  }
  record.status = status;
  record.detail.reset();
  const auto note = [&] {
    record.detail = std::make_unique<std::string>(why);
    if (record.standing == Standing::guest) engine.peers.note_departure(record);
  };
  attempt(note, [](Status, const char*) {});  // both only inform, or save memory
}

}  // namespace

void end_channel(Engine& engine, Channel& channel, Status status, std::string_view why) noexcept {
  if (channel.ended) return;
  channel.ended = true;
  channel.primary = nullptr;
  leave<Working>(channel);
  engine.timers.erase({channel.wake_at, channel.peer.index});
  engine.posted.pass_over_all();
  const bool in_use =
      !channel.posted.empty() || !channel.receiving.empty() || channel.one_sided.unfinished != 0;

  // Sends first: their direct copies have to be stopped before the peer sees the link close.
  const std::uint64_t retained = count_retained_messages(channel);
  const std::uint64_t undelivered = retained + end_sends(engine, channel, status);
  end_jobs(engine, channel, status);
  stop_serving(engine, channel);
  forget_imports(channel);
  while (!channel.ports.empty()) close_port(*channel.ports.first());
  end_receives(engine, channel, status);
  forget_mappings(engine, channel);
  note_undelivered(engine, retained, status);

  const bool orderly = status == Status::peer_closed || status == Status::cancelled;
  const bool harmless = status == Status::peer_dead && undelivered == 0 && !in_use;
  engine.log.write(orderly || harmless ? LogLevel::info : LogLevel::warn, "peer {}: {}: {}",
                   channel.peer.index, to_string(status), why);

  tell_of_peer(engine, channel, EventKind::peer_down, status, why);

  PeerRecord& record = *channel.record;
  channel.next_ended = std::move(engine.ended);
  engine.ended = engine.peers.take_channel(record);
  --engine.channels;
  record_failure(engine, record, status, why);
}

void close_port(Port& port) noexcept {
  if (port.stage == Port::Stage::up) --port.link->traffic->links;
  if (port.stage == Port::Stage::up && port.suspect) --port.link->traffic->suspects;
  port.stage = Port::Stage::closed;
  leave<Owned>(port);
  port.link->close();
  port.block.reset();
}

}  // namespace polyrail::engine
