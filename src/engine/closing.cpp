#include "engine/closing.h"

#include "engine/cancelling.h"
#include "engine/ending.h"
#include "engine/gpu_waiting.h"
#include "engine/guard.h"
#include "engine/notes.h"
#include "engine/sending.h"
#include "engine/serving.h"
#include "engine/strangers.h"
#include "engine/transmit.h"
#include "engine/unmatched.h"

namespace polyrail::engine {
namespace {

// Cancelling can end the channel, and with it empty the list. Ops that stay keep their order.
template <typename Wanted>
void cancel_each(Engine& engine, const Channel& channel, List<Op, Owned>& list, Wanted wanted) {
  for (Op* op = list.first(); op != nullptr && !channel.ended;) {
    Op* const following = list.next(*op);
    if (wanted(*op)) cancel(engine, *op, true);
    op = following;
  }
}

void stop_receiving(Engine& engine, PeerRecord& record, Leaving leaving) {
  engine.posted.pass_over_all();
  if (Channel* const channel = record.channel.get()) {
    if (!is_departing(*channel)) channel->leaving = leaving;
    channel->ack_due = !channel->retention.empty();
    engine.stir(*channel);
    for (List<Op, Owned>* const list : {&channel->posted, &channel->receiving}) {
      cancel_each(engine, *channel, *list, [](const Op&) { return true; });
    }
    stop_serving(engine, *channel);
    if (!channel->ended) report_taken(engine, *channel);
  }
  drop_messages(engine, record);
}

// Its buffer is the application's again only with the peer's answer.
bool has_recalled_send(const Channel& channel) {
  bool found = false;
  channel.awaiting.for_each([&](const Op& send) { found |= send.gpu && send.gpu->recalled; });
  return found;
}

bool all_delivered(const Channel& channel) {
  const bool sends_ended = channel.leaving == Leaving::removed
                               ? channel.injects == 0 && !has_recalled_send(channel)
                               : channel.backlog.empty() && channel.awaiting.empty();
  return sends_ended && channel.one_sided.unfinished == 0 && channel.control.empty() &&
         channel.retention.empty();
}

// Whether the peer has all that we sent. It may yet be owed answers, and have messages to match.
bool has_all_arrived(const Channel& channel) {
  if (!channel.backlog.empty() || channel.one_sided.unfinished != 0) return false;
  for (const Op* send = channel.awaiting.first(); send != nullptr;
       send = channel.awaiting.next(*send)) {
    if (send->envelope || (send->flags & wire::flag::confirm_match) == 0) return false;
  }
  return (channel.awaiting.empty() || channel.retention.empty()) &&
         count_unacknowledged(channel) == 0;
}

// Ends the sends that only wait for their match. They have arrived, and so are no loss.
void stop_awaiting_matches(Engine& engine, Channel& channel) {
  while (Op* const send = channel.awaiting.pop()) complete(engine, *send, Status::cancelled);
}

// On every link, so that the peer takes the end of none for a failure. The other end of one that we
// have welcomed is up already, and if it is lossless would take its end for ours.
bool say_goodbye(Engine& engine, Channel& channel) {
  const auto say = [&](rail::Link& link) {
    return send_unnumbered(engine, channel, link, wire::Type::goodbye);
  };
  if (channel.primary != nullptr && !say(*channel.primary)) return false;
  bool said = true;
  channel.ports.for_each([&](const Port& port) {
    if (port.stage == Port::Stage::up && port.link != channel.primary && !channel.lossless)
      say(*port.link);
    if (port.stage == Port::Stage::welcomed && port.link->traits.lossless &&
        channel.primary == nullptr) {
      said = say(*port.link);
    }
  });
  return said;
}

}  // namespace

Status remove_peer(Engine& engine, Peer peer) noexcept {
  PeerRecord* const record = engine.peers.find(peer);
  if (record == nullptr || record->standing == Standing::vacant) return Status::unknown_peer;
  record->standing = Standing::added;  // so that nothing below vacates it under us
  record->departed = false;
  stop_receiving(engine, *record, Leaving::removed);
  if (Channel* const channel = record->channel.get()) {
    for (List<Op, Owned>* const list : {&channel->backlog, &channel->awaiting}) {
      cancel_each(engine, *channel, *list,
                  [](const Op& op) { return op.report != Report::nothing; });
    }
    for (List<Op, Owned>* const list :
         {&channel->one_sided.pending, &channel->one_sided.underway}) {
      cancel_each(engine, *channel, *list, [](const Op&) { return true; });
    }
  }
  if (record->channel) {
    engine.peers.revoke_handles(*record);
    record->standing = Standing::removed;
  } else {
    engine.peers.vacate(*record);
  }
  return Status::ok;
}

void begin_close(Engine& engine) noexcept {
  engine.closing = true;
  engine.courteous_until = after(engine.now, engine.options.peer_timeout);
  cancel_unfilled(engine);
  engine.posted.pass_over_all();
  while (!engine.undirected.empty()) cancel(engine, *engine.undirected.first(), true);
  for (std::uint32_t index = 0; index < engine.peers.slots(); ++index) {
    stop_receiving(engine, engine.peers.at(index), Leaving::closing);
  }
}

void tell_of_wait(const Engine& engine) noexcept {
  std::uint64_t messages = 0;
  std::uint64_t transfers = 0;
  const Channel* first = nullptr;
  for (std::uint32_t index = 0; index < engine.peers.slots(); ++index) {
    const Channel* const channel = engine.peers.at(index).channel.get();
    if (channel == nullptr) continue;
    if (first == nullptr) first = channel;
    messages += channel->backlog_size + count_unacknowledged(*channel);
    channel->awaiting.for_each([&](const Op&) { ++messages; });
    transfers += channel->one_sided.unfinished;
  }
  if (first == nullptr) return;
  engine.log.write(LogLevel::warn,
                   "closing waits for peer {} (endpoint {:016x}) and {} more, with {} messages and "
                   "{} one-sided operations to deliver; Ctrl-C ends the wait",
                   first->peer.index, first->card.identity, engine.channels - 1, messages,
                   transfers);
}

void abandon_channels(Engine& engine) noexcept {
  for (std::uint32_t index = 0; index < engine.peers.slots(); ++index) {
    Channel* const channel = engine.peers.at(index).channel.get();
    if (channel == nullptr) continue;
    guarded(engine, *channel, [&] { say_goodbye(engine, *channel); });
    end_channel(engine, *channel, Status::cancelled, "we closed before it had everything");
  }
  while (Port* const stranger = engine.strangers.first()) {
    drop_stranger(engine, *stranger, "we are closing");
  }
}

bool try_to_leave(Engine& engine, Channel& channel) {
  if (engine.closing && channel.unanswered != 0 && !channel.said_parting) {
    queue_control(engine, channel, wire::Type::parting);
    channel.said_parting = true;
  }
  if (engine.now >= engine.courteous_until && has_all_arrived(channel)) {
    stop_awaiting_matches(engine, channel);
    say_goodbye(engine, channel);
  } else if (!all_delivered(channel) || !say_goodbye(engine, channel)) {
    if (engine.now < engine.courteous_until) engine.wake(channel, engine.courteous_until);
    return false;
  }
  end_channel(engine, channel, Status::cancelled, "we disconnected");
  return true;
}

}  // namespace polyrail::engine
