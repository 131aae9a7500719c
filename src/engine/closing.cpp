#include "engine/closing.h"

#include "engine/bulk/gpu_waiting.h"
#include "engine/core/confine.h"
#include "engine/core/naming.h"
#include "engine/rma/completion.h"
#include "engine/rma/imports.h"
#include "engine/rma/notifications.h"
#include "engine/rma/target.h"
#include "engine/stream/sequence.h"
#include "engine/tag/cancel.h"
#include "engine/tag/lifecycle.h"
#include "engine/tag/unexpected.h"
#include "engine/wireup/accept.h"

namespace polyrail::engine {
namespace {

// Cancels each op of the list that is `wanted`. A cancellation can end the channel, and with it
// empty the list. The ops that stay keep their order.
template <typename Wanted>
void cancel_each(Engine& engine, const Channel& channel, const List<Op, Owned>& list,
                 Wanted wanted) {
  for (Op* op = list.first(); op != nullptr && !channel.ended;) {
    Op* const following = list.next(*op);
    if (wanted(*op)) cancel(engine, *op, true);
    op = following;
  }
}

void stop_receiving(Engine& engine, PeerRecord& record, Leaving leaving) {
  engine.tag.posted.index_all();
  if (Channel* const channel = record.channel.get()) {
    if (!is_departing(*channel)) channel->leaving = leaving;
    if (!channel->stream.retention.empty()) request_ack(engine, *channel);
    engine.schedule(*channel);
    for (const List<Op, Owned>* const list : {&channel->tag.posted, &channel->tag.receiving}) {
      cancel_each(engine, *channel, *list, [](const Op&) { return true; });
    }
    stop_serving(engine, *channel);
    if (!channel->ended) report_taken(engine, *channel);
  }
  drop_messages(engine, record);
}

// The buffer of a recalled send returns to the application only with the peer's answer.
bool has_recalled_send(const Channel& channel) {
  bool found = false;
  channel.tag.awaiting.for_each([&](const Op& send) { found |= is_recalled(send); });
  return found;
}

bool all_delivered(const Channel& channel) {
  const bool sends_ended = channel.leaving == Leaving::removed
                               ? channel.tag.injects == 0 && !has_recalled_send(channel)
                               : channel.tag.backlog.empty() && channel.tag.awaiting.empty();
  return sends_ended && channel.rma.unfinished == 0 && channel.stream.control.empty() &&
         channel.stream.retention.empty();
}

// Returns whether the peer has all that we sent. We may still owe the peer answers, and it may
// still have messages to match.
bool has_all_arrived(const Channel& channel) {
  if (!channel.tag.backlog.empty() || channel.rma.unfinished != 0) return false;
  for (const Op* send = channel.tag.awaiting.first(); send != nullptr;
       send = channel.tag.awaiting.next(*send)) {
    if (send->rts || (send->flags & wire::flag::confirm_match) == 0) return false;
  }
  return (channel.tag.awaiting.empty() || channel.stream.retention.empty()) &&
         count_unacknowledged(channel) == 0;
}

// Says goodbye on every link, so that the peer takes no link's end for a failure. A link that we
// have only welcomed counts too if it is lossless: the peer has it up already, and would take its
// end for our death.
bool say_goodbye(Engine& engine, Channel& channel) {
  const auto say = [&](rail::Link& link) {
    return send_unnumbered(engine, channel, link, wire::Type::goodbye,
                           channel.tag.stash.dropped ? wire::flag::dropped : 0);
  };
  if (channel.stream.primary != nullptr && !say(*channel.stream.primary)) return false;
  bool said = true;
  channel.links.for_each([&](const LinkState& link_state) {
    if (link_state.stage == LinkState::Stage::up && link_state.link != channel.stream.primary &&
        !channel.stream.lossless)
      say(*link_state.link);
    if (link_state.stage == LinkState::Stage::welcomed && link_state.link->traits.lossless &&
        channel.stream.primary == nullptr) {
      said = say(*link_state.link);
    }
  });
  return said;
}

}  // namespace

Status cancel(Engine& engine, Op& op, bool force) noexcept {
  if (op.rma) return cancel_rma(engine, op, force);
  if (op.result.operation == Operation::flush) return cancel_flush(engine, op);
  return cancel_message(engine, op, force);
}

Status remove_peer(Engine& engine, Peer peer) noexcept {
  PeerRecord* const record = engine.peers.find(peer);
  if (record == nullptr || record->standing == Standing::vacant) return Status::unknown_peer;
  record->standing = Standing::added;  // so that nothing below vacates it under us
  record->departed = false;
  stop_receiving(engine, *record, Leaving::removed);
  if (Channel* const channel = record->channel.get()) {
    for (const List<Op, Owned>* const list : {&channel->tag.backlog, &channel->tag.awaiting}) {
      cancel_each(engine, *channel, *list,
                  [](const Op& op) { return op.report != Report::nothing; });
    }
    for (const List<Op, Owned>* const list : {&channel->rma.pending, &channel->rma.underway}) {
      cancel_each(engine, *channel, *list, [](const Op&) { return true; });
    }
  }
  if (record->channel) {
    close_windows(*record->channel);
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
  engine.tag.posted.index_all();
  while (!engine.tag.undirected.empty()) cancel(engine, *engine.tag.undirected.first(), true);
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
    messages += channel->tag.backlog_size + count_unacknowledged(*channel);
    channel->tag.awaiting.for_each([&](const Op&) { ++messages; });
    transfers += channel->rma.unfinished;
  }
  if (first == nullptr) return;
  engine.log.write(LogLevel::warn,
                   "closing waits for {}, endpoint {:016x}, and {} more, with {} messages and "
                   "{} one-sided operations to deliver; Ctrl-C ends the wait",
                   PeerName{first->record}, first->wireup.address.identity, engine.channels - 1,
                   messages, transfers);
}

void abandon_channels(Engine& engine) noexcept {
  for (std::uint32_t index = 0; index < engine.peers.slots(); ++index) {
    Channel* const channel = engine.peers.at(index).channel.get();
    if (channel == nullptr) continue;
    confined(engine, *channel, [&] { say_goodbye(engine, *channel); });
    end_channel(engine, *channel, Status::cancelled, "we closed before it had everything");
  }
  while (LinkState* const stranger = engine.wireup.strangers.first()) {
    drop_stranger(engine, *stranger, "we are closing");
  }
}

bool try_to_leave(Engine& engine, Channel& channel) {
  if (engine.closing) say_parting(engine, channel);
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
