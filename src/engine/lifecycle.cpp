#include "engine/lifecycle.h"

#include <fmt/core.h>

#include "engine/bulk/gpu_mapping.h"
#include "engine/core/confine.h"
#include "engine/core/events.h"
#include "engine/core/losses.h"
#include "engine/core/naming.h"
#include "engine/rma/completion.h"
#include "engine/rma/imports.h"
#include "engine/rma/initiator.h"
#include "engine/rma/notifications.h"
#include "engine/rma/target.h"
#include "engine/rma/write_lease.h"
#include "engine/stream/gaps.h"
#include "engine/stream/sequence.h"
#include "engine/tag/kept.h"
#include "engine/tag/lifecycle.h"
#include "engine/tag/restart.h"
#include "engine/tag/stash.h"
#include "engine/tag/unexpected.h"
#include "engine/wireup/accept.h"
#include "engine/wireup/connect.h"

namespace polyrail::engine {
namespace {

// Counts the promised frames that a departed peer has left in our ring. What lies in a ring arrives
// whatever becomes of us, but not once its reader has gone.
std::uint64_t count_unread(const Channel& channel, Status status) noexcept {
  std::uint64_t count = 0;
  if (channel.stream.primary == nullptr || channel.stream.rings == nullptr ||
      !has_peer_gone(status) || !channel.stream.retention.empty())
    return count;
  channel.stream.rings->for_each_unread(
      [&](wire::Type type, std::uint8_t flags) { count += was_promised(type, flags); });
  return count;
}

// Credit that has not come back may be that of messages which the peer has dropped, or never read.
bool leaves_gap(const Channel& channel, Status status, std::uint64_t undelivered) noexcept {
  if (status == Status::cancelled) return false;  // the application has asked for it
  return undelivered != 0 || channel.dropped_ours ||
         (status != Status::peer_dead && !channel.stream.send_credit.all_returned());
}

// The death of a peer that nothing waits for is no news. But a job fails with its first rank to
// die, and its launcher blames whichever rank it sees end first. So that death gets a warning.
LogLevel level_of_end(Engine& engine, const Channel& channel, Status status, bool in_use) noexcept {
  if (status == Status::peer_closed || status == Status::cancelled) return LogLevel::info;
  if (status != Status::peer_dead) return LogLevel::warn;
  const wire::Origin* const origin = channel.record->origin.get();
  const bool first_rank = origin != nullptr && origin->rank != wire::no_rank &&
                          !std::exchange(engine.has_lost_rank, true);
  return in_use || first_rank ? LogLevel::warn : LogLevel::info;
}

void record_failure(Engine& engine, PeerRecord& record, Status status, std::string_view why) {
  if (record.standing == Standing::removed) {
    engine.peers.vacate(record);
    return;
  }
  record.status = status;
  record.detail.reset();
  const auto remember = [&] {
    record.detail = std::make_unique<std::string>(why);
    if (record.standing == Standing::guest) engine.peers.note_departure(record);
  };
  // A failure here is harmless: the detail only informs, and noting the departure only saves
  // memory.
  attempt(remember, [](Status, const char*) {});
}

}  // namespace

Peer add_peer(Engine& engine, ConstBytes address) {
  const wire::AddressInfo decoded = wire::decode(address);
  PeerRecord* record = engine.peers.find_identity(decoded.identity);
  if (record == nullptr) {
    record = engine.peers.admit(decoded.identity, address);
    if (record == nullptr) {
      throw Error(Status::out_of_resources,
                  fmt::format("an endpoint takes {} peers; remove some first", max_peers));
    }
  } else {
    revise_address(engine, *record, address, decoded);
  }
  if (Channel* const channel = record->channel.get()) {
    rejoin(engine, *channel);
    channel->peer = record->handle;
  }
  record->standing = Standing::added;
  record->status = Status::ok;
  record->detail.reset();
  return record->handle;
}

[[gnu::noinline]] Channel& need_channel(Engine& engine, PeerRecord& record) {
  if (record.channel) return *record.channel;
  if (!record.untold) record.untold = std::make_unique<Untold>();
  auto channel = std::make_unique<Channel>();
  channel->peer = record.handle;
  channel->record = &record;
  channel->incarnation = ++engine.incarnations;
  open_wireup(engine, *channel);
  open_stream(engine, *channel, record.tag.stored.credit);
  open_messages(*channel);
  open_rma(*channel);
  record.channel = std::move(channel);
  ++engine.channels;
  engine.schedule(*record.channel);
  return *record.channel;
}

std::size_t count_unexpected_ops(const Engine& engine) noexcept {
  return engine.tag.unexpected.size();
}

bool has_unexpected(const PeerRecord& record) noexcept {
  return !record.tag.messages.empty() || record.tag.packed;
}

wire::Terms offer_terms(const Engine& engine, const Channel& channel) noexcept {
  return {.credit = engine.granted_credit(),
          .credit_held = channel.tag.inherited.credit,
          .rts_held = channel.tag.inherited.open_rts,
          .last_incarnation = channel.record->untold->kept.incarnation,
          .last_kept = channel.record->untold->kept.units,
          .origin = engine.options.origin};
}

void accept_terms(Engine& engine, Channel& channel, const wire::Terms& terms, bool first) {
  if (first) {
    channel.record->origin = std::make_unique<wire::Origin>(terms.origin);
    channel.stream.send_credit.open(terms.credit, terms.credit_held);
    inherit_rts(channel, terms.rts_held);
  }
  if (channel.wireup.address.identity == engine.options.info.identity) return waive_lease(channel);
  if (first) {
    compare_accounts(engine, channel,
                     {.incarnation = terms.last_incarnation, .units = terms.last_kept});
  }
  note_peer_clock(engine, channel, terms.clock);
}

void on_notification_taken(Engine& engine, Op& notification) noexcept {
  notification_taken(engine, notification);
}

[[gnu::noinline]] void end_channel(Engine& engine, Channel& channel, Status status,
                                   std::string_view why) noexcept {
  if (channel.ended) return;
  channel.ended = true;
  const std::uint64_t retained = count_unacknowledged(channel) + count_unread(channel, status);
  drop_primary(channel);
  leave<Working>(channel);
  engine.timers.erase({channel.wake_at, channel.peer.index});
  engine.tag.posted.index_all();
  const bool in_use =
      !channel.tag.posted.empty() || !channel.tag.receiving.empty() || channel.rma.unfinished != 0;

  // The completions that are queued already are set aside, to see which ones this end adds.
  List<Op, InOrder> earlier;
  earlier.take_all(engine.completions);

  // Sends end first, because their direct copies have to stop before the peer sees the link close.
  const std::uint64_t undelivered = retained + end_sends(engine, channel, status);
  end_all_rma(engine, channel, status);
  stop_serving(engine, channel);
  cancel_stashes(engine, channel);
  free_all_kept(engine, channel);
  forget_imports(channel);
  close_links(channel);
  end_receives(engine, channel, status);
  forget_mappings(engine, channel);
  note_undelivered(engine, &channel, retained, status);

  engine.log.write(level_of_end(engine, channel, status, in_use || undelivered != 0), "{}: {}: {}",
                   PeerName{channel.record}, to_string(status), why);

  report_losses(engine, channel, status);

  PeerRecord& record = *channel.record;
  if (leaves_gap(channel, status, undelivered)) note_gap(channel, status);
  close_accounts(channel, status);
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
  engine.attention = true;
  --engine.channels;
  record_failure(engine, record, status, why);
}

}  // namespace polyrail::engine
