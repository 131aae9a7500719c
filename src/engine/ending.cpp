#include "engine/ending.h"

#include "base/bytes.h"
#include "engine/completions.h"
#include "engine/events.h"
#include "engine/gaps.h"
#include "engine/gpu_mapping.h"
#include "engine/guard.h"
#include "engine/importing.h"
#include "engine/job_ending.h"
#include "engine/receiving.h"
#include "engine/rendezvous.h"
#include "engine/sending.h"
#include "engine/serving.h"
#include "engine/stashing.h"
#include "engine/unmatched.h"

namespace polyrail::engine {
namespace {

// Whether the frame's operation has counted as done. One that awaits a `done` is still an op.
bool was_promised(ConstBytes frame) noexcept {
  if (frame.size() < sizeof(wire::Header)) return false;
  const auto header = load<wire::Header>(frame.data());
  return header.type == wire::Type::note ||
         (header.type == wire::Type::eager && (header.flags & wire::flag::confirm) == 0);
}

// What lies in a ring arrives whatever becomes of us, but not once its reader has gone.
std::uint64_t count_unread(const Channel& channel, Status status) noexcept {
  std::uint64_t count = 0;
  if (channel.primary != nullptr && has_peer_gone(status) && channel.retention.empty())
    channel.primary->for_each_unread([&](ConstBytes frame) { count += was_promised(frame); });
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
  orphan_messages(channel, status);
}

// Credit that has not come back may be that of messages which the peer has dropped, or never read.
bool leaves_gap(const Channel& channel, Status status, std::uint64_t undelivered) noexcept {
  if (status == Status::cancelled) return false;  // the application has asked for it
  return undelivered != 0 || (status != Status::peer_dead && !channel.send_credit.all_returned());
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
  const std::uint64_t retained = count_unacknowledged(channel) + count_unread(channel, status);
  channel.primary = nullptr;
  leave<Working>(channel);
  engine.timers.erase({channel.wake_at, channel.peer.index});
  engine.posted.pass_over_all();
  const bool in_use =
      !channel.posted.empty() || !channel.receiving.empty() || channel.one_sided.unfinished != 0;

  // What is queued already is set aside, to see which completions tell of this end.
  List<Op, InOrder> earlier;
  earlier.take_all(engine.completions);

  // Sends first: their direct copies have to be stopped before the peer sees the link close.
  const std::uint64_t undelivered = retained + end_sends(engine, channel, status);
  end_jobs(engine, channel, status);
  stop_serving(engine, channel);
  cancel_stashes(engine, channel);
  forget_imports(channel);
  for (List<Port, Owned>* const list : {&channel.ports, &channel.dial_backs}) {
    while (!list->empty()) close_port(*list->first());
  }
  end_receives(engine, channel, status);
  forget_mappings(engine, channel);
  note_undelivered(engine, &channel, retained, status);

  const bool orderly = status == Status::peer_closed || status == Status::cancelled;
  const bool harmless = status == Status::peer_dead && undelivered == 0 && !in_use;
  engine.log.write(orderly || harmless ? LogLevel::info : LogLevel::warn, "peer {}: {}: {}",
                   channel.peer.index, to_string(status), why);

  report_losses(engine, channel, status);

  PeerRecord& record = *channel.record;
  if (leaves_gap(channel, status, undelivered)) note_gap(channel, status);
  close_accounts(channel);
  report_drops(engine, record);
  if (record.untold->gap != Status::ok) {
    engine.completions.for_each([&](const Op& op) {
      if (op.result.status != Status::ok) note_witness(record, op);
    });
  }
  earlier.take_all(engine.completions);
  engine.completions.take_all(earlier);
  tell_of_peer(engine, channel, EventKind::peer_down, status, why);

  channel.next_ended = std::move(engine.ended);
  engine.ended = engine.peers.take_channel(record);
  --engine.channels;
  record_failure(engine, record, status, why);
}

void report_losses(Engine& engine, Channel& channel, Status why) noexcept {
  const std::uint64_t count = std::exchange(channel.losses, 0);
  if (count == 0) return;
  engine.log.write(LogLevel::warn, "peer {}: {} {} not known to have arrived ({})",
                   channel.peer.index, count, count == 1 ? "message is" : "messages are",
                   why == Status::cancelled ? "we closed first" : to_string(why));
  if (!engine.options.announce_losses || engine.closing) return;
  const auto announce = [&] {
    Op& op = engine.ops.acquire();
    assign(op.result,
           {.status = why, .operation = Operation::loss, .peer = channel.peer, .data = count});
    op.report = Report::always;
    publish(engine, op);
  };
  attempt(announce, [](Status, const char*) {});  // the log has it
}

std::uint64_t count_unacknowledged(const Channel& channel) noexcept {
  std::uint64_t count = channel.queued_notes;
  channel.retention.for_each([&](ConstBytes frame) { count += was_promised(frame); });
  return count;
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
