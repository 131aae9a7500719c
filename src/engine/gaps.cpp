#include "engine/gaps.h"

#include <algorithm>

#include "engine/receiving.h"
#include "engine/sending.h"
#include "engine/unmatched.h"

namespace polyrail::engine {
namespace {

// What has been accepted since would follow the gap, and so fails.
void learn_of_drops(Engine& engine, Channel& channel) noexcept {
  channel.record->untold->close_gap();
  note_gap(channel, Status::peer_closed);
  while (!channel.backlog.empty()) end_send(engine, *channel.backlog.first(), Status::peer_closed);
  engine.log.write(LogLevel::warn, "peer {} dropped messages of ours while it had removed us",
                   channel.peer.index);
  report_losses(engine, channel, Status::peer_closed);
}

}  // namespace

void note_gap(Channel& channel, Status status) noexcept {
  channel.record->untold->gap = status;
  channel.record->untold->has_event = channel.ended;
  review_credit(channel);
}

// Without the memory for it, the application is only told once more.
void note_witness(PeerRecord& record, const Op& op) noexcept {
  attempt([&] { record.untold->witnesses.push_back(op.id()); }, [](Status, const char*) {});
}

void tell_of_gap(PeerRecord& record) noexcept {
  if (record.untold) record.untold->close_gap();
  if (record.channel) review_credit(*record.channel);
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

void review_credit(Channel& channel) noexcept {
  channel.send_credit.reserve(channel.record->untold->gap != Status::ok ||
                              channel.restarts_owed != 0 || !channel.unsent_payloads.empty());
}

void close_accounts(const Channel& channel) noexcept {
  if (!channel.was_up) return;
  Untold& untold = *channel.record->untold;
  untold.sent = {.incarnation = untold.gap == Status::ok ? channel.incarnation : 0,
                 .units = channel.send_credit.spent()};
  untold.kept = {.incarnation = channel.peer_incarnation, .units = channel.receive_credit.kept()};
}

void compare_accounts(Engine& engine, Channel& channel, const Account& peers) noexcept {
  const Account ours = std::exchange(channel.record->untold->sent, {});
  if (ours.incarnation != 0 && ours.incarnation == peers.incarnation && ours.units != peers.units)
    learn_of_drops(engine, channel);
}

// What the peer has sent until it answers belongs before the gap, and is dropped too.
void rejoin(Engine& engine, Channel& channel) {
  if (channel.leaving == Leaving::removed && channel.dropped) {
    queue_control(engine, channel, wire::Type::restart);
    ++channel.restarts_awaited;
  }
  channel.leaving = channel.restarts_awaited != 0 ? Leaving::rejoining : Leaving::no;
}

void on_restart(Engine& engine, Channel& channel) {
  require(channel.restarts_owed < wire::max_unanswered,
          "it asks for answers that it does not read");
  ++channel.restarts_owed;
  learn_of_drops(engine, channel);
  engine.stir(channel);
}

bool answer_restarts(Engine& engine, Channel& channel) {
  for (; channel.restarts_owed != 0; review_credit(channel)) {
    std::byte* const frame = begin_frame(channel, sizeof(wire::Header));
    if (frame == nullptr) return false;
    end_frame(engine, channel, {frame, sizeof(wire::Header)}, wire::Type::restarted, 0, false);
    --channel.restarts_owed;
  }
  return true;
}

void on_restarted(Engine& engine, Channel& channel) {
  require(channel.restarts_awaited != 0, "it answered a restart that was not sent");
  if (--channel.restarts_awaited != 0 || channel.leaving != Leaving::rejoining) return;
  channel.leaving = Leaving::no;
  channel.dropped = false;
  report_drops(engine, *channel.record);
  channel.receive_credit.free_withheld();
  report_credit(engine, channel);
}

}  // namespace polyrail::engine
