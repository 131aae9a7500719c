#include "engine/tag/unexpected.h"

#include "engine/core/confine.h"
#include "engine/core/naming.h"
#include "engine/stream/control.h"
#include "engine/tag/blocked.h"
#include "engine/tag/receive.h"
#include "engine/tag/rendezvous.h"
#include "engine/tag/stash.h"

namespace polyrail::engine {
namespace {

// So many messages of each peer are ops, even beyond most_unpacked.
constexpr std::uint32_t least_unpacked_of_peer = 32;
// A store of more messages than this is worth shrinking.
constexpr std::size_t large_store = 1024;
constexpr Duration trim_delay = std::chrono::milliseconds(100);

PeerRecord& record_of(const Engine& engine, const Op& message) noexcept {
  return engine.peers.at(message.result.peer.index);
}

// Makes an op of a message, which matching does not see yet. `fill` gives the op its payload,
// unless the message is an RTS.
template <typename Fill>
[[gnu::always_inline]] inline Op& make_op(Engine& engine, PeerRecord& record,
                                          const Unexpected& message, Fill fill) {
  Op& op = engine.ops.acquire();
  Channel* const channel = message.orphan ? nullptr : record.channel.get();
  try {
    if (!message.rts) fill(op);
    if (message.offer.address != 0 || message.offer.ticket.number != 0) {
      engine.ops.need_transfer(op).offer = message.offer;
      op.transfer->offer_key = message.offer_key;
    }
    if (message.rts && channel != nullptr) channel->tag.open_rts.emplace(message.heading.send, &op);
  } catch (const std::bad_alloc&) {
    engine.ops.release(op);
    throw;
  }
  enlist(record, op, message.heading, channel, message.status, message.rts);
  op.result.peer = record.handle;
  if (message.stashed) op.mark(Mark::stashed);
  return op;
}

void replace_store(Engine& engine, PeerRecord& record,
                   std::unique_ptr<PackedMessages> store) noexcept {
  if (record.tag.packed) engine.tag.unexpected.remove(*record.tag.packed);
  record.tag.packed = std::move(store);
  if (record.tag.packed) engine.tag.unexpected.add(*record.tag.packed);
}

void shrink_store(Engine& engine, PeerRecord& record) noexcept {
  PackedMessages& store = *record.tag.packed;
  if (store.size() == 0) return replace_store(engine, record, nullptr);
  if (store.capacity() <= large_store || store.size() > store.capacity() / 16) return;
  attempt([&] { replace_store(engine, record, store.shrunk()); }, [](Status, const char*) {});
}

[[gnu::noinline]] void pack(Engine& engine, Channel& channel, const Unexpected& message) {
  PeerRecord& record = *channel.record;
  if (record.tag.packed) {
    record.tag.packed->push(message);
  } else {
    auto store = std::make_unique<PackedMessages>(record.handle.index);
    store->push(message);
    replace_store(engine, record, std::move(store));
  }
  if (message.rts) ++channel.tag.packed_rts;
}

[[gnu::noinline]] Op& unpack(Engine& engine, PackedMessages& store, PackedMessages::Index index) {
  PeerRecord& record = engine.peers.at(store.peer_index());
  const Unexpected message = store.read(index);
  // A short payload may lie in the slot itself.
  const bool copied = message.payload.size() <= sizeof(std::uint64_t);
  Op& op = make_op(engine, record, message, [&](Op& made) {
    if (copied) return made.keep(message.payload);
    made.adopt(store.remove(index), message.payload.size());
  });
  if (copied) store.remove(index);
  if (message.rts && op.channel != nullptr) --op.channel->tag.packed_rts;
  shrink_store(engine, record);
  return op;
}

// Receives from any peer look at the ops first. Each op that they take makes room for one packed
// message, a peer at a time, so that no peer's messages wait behind another's for ever.
[[gnu::noinline]] void unpack_oldest(Engine& engine) noexcept {
  if (engine.tag.unexpected.size() >= most_unpacked) return;
  PackedMessages* const store = engine.tag.unexpected.packed().first();
  engine.tag.unexpected.put_last(*store);
  attempt([&] { let_match(engine, unpack(engine, *store, store->first())); },
          [](Status, const char*) {});
}

// While some messages are left, the rest of the backlog gets a moment to go too.
[[gnu::noinline]] void plan_trim(Engine& engine) noexcept {
  engine.tag.trim_at =
      std::min(engine.tag.trim_at, std::max(engine.tag.heap.trim_at(), engine.now + trim_delay));
  if (engine.tag.unexpected.empty() && engine.tag.heap.trim_at() <= engine.now) trim_heap(engine);
}

void note_freed(Engine& engine) noexcept {
  if (engine.tag.heap.is_worth_trimming()) [[unlikely]]
    plan_trim(engine);
}

[[gnu::noinline]] void confirm(Engine& engine, Channel& channel, const wire::Fin& fin) noexcept {
  confined(engine, channel, [&] { notify(engine, channel, fin); });
}

// Counts a dropped message. If it is an orphan, the account of its channel has been closed already,
// and is corrected here. A stashed message took no credit, but any difference shows the gap.
void note_drop(PeerRecord& record, const Unexpected& message, std::uint32_t cost) noexcept {
  ++record.tag.dropped;
  if (!message.orphan) return;
  record.untold->kept.units -= cost;
  record.untold->settled = false;
}

// Gives back the room of a stashed message.
[[gnu::noinline]] void release_stashed(Engine& engine, PeerRecord& record, std::size_t length,
                                       bool dropped) noexcept {
  engine.tag.stashed_bytes -= stash_cost(length);
  record.tag.stashed_bytes -= stash_cost(length);
  ++engine.tag.late_receipts;
  Channel* const channel = record.channel.get();
  if (channel == nullptr) return;
  note_stash_taken(*channel);
  if (dropped) channel->dropped = channel->tag.stash.dropped = true;
}

// Gives back what a message has cost. Only its own channel hears of its `outcome`; a later one
// has inherited the cost.
[[gnu::always_inline]] inline void settle_account(Engine& engine, PeerRecord& record,
                                                  const Unexpected& message,
                                                  wire::Outcome outcome) noexcept {
  const Heading& heading = message.heading;
  Channel* const channel = record.channel.get();
  if (message.rts && !message.orphan) return answer_rts(engine, *channel, heading.send, outcome);
  if (message.rts) {
    if (message.status == Status::withdrawn) return;  // it has had its answer
    --record.tag.stored.open_rts;
    if (channel != nullptr) confirm(engine, *channel, {});
    return;
  }
  const std::uint32_t cost = wire::credit_cost(heading.length);
  if (outcome == wire::Outcome::closing) note_drop(record, message, cost);
  if (message.stashed) {
    release_stashed(engine, record, heading.length, outcome == wire::Outcome::closing);
  } else if (channel == nullptr) {
    record.tag.stored.credit -= cost;
  } else {
    release_credit(engine, *channel, heading.length, outcome == wire::Outcome::closing);
  }
  if (message.orphan || !heading.has(wire::flag::confirm_match)) return;
  --channel->tag.unconfirmed;
  confirm(engine, *channel, {.send = heading.send, .outcome = outcome});
}

}  // namespace

void keep_unexpected(Engine& engine, Channel& channel, const Unexpected& message) {
  PeerRecord& record = *channel.record;
  const bool awaits_answer = message.rts || message.heading.has(wire::flag::confirm_match);
  require(!awaits_answer || channel.tag.open_rts.size() + channel.tag.packed_rts +
                                    channel.tag.unconfirmed + record.tag.stored.open_rts <=
                                wire::max_unanswered + wire::max_parting_extra,
          "it sent more unmatched messages than the limit");
  if (message.rts && channel.tag.stash.parting) {
    queue_for_stash(engine, channel, message.heading.send);
  } else if (message.rts) {
    watch_unmatched(engine, channel, message.heading);
  }
  if (record.tag.packed || (record.tag.unpacked >= least_unpacked_of_peer &&
                            engine.tag.unexpected.size() >= most_unpacked)) {
    pack(engine, channel, message);
  } else {
    let_match(engine, make_op(engine, record, message, [&](Op& op) { op.keep(message.payload); }));
  }
  if (!message.rts) return charge_for(engine, channel, message.payload.size());
  note_arrival(engine, 0);
}

[[gnu::noinline]] Found find_packed(Engine& engine, const Key& key, std::uint64_t ignore,
                                    const PeerRecord* source) noexcept {
  const auto& stores = engine.tag.unexpected.packed();
  for (PackedMessages* store = source != nullptr ? source->tag.packed.get() : stores.first();
       store != nullptr; store = source != nullptr ? nullptr : stores.next(*store)) {
    const PackedMessages::Index index = store->find(key, ignore);
    if (index == PackedMessages::none) continue;
    engine.tag.unexpected.put_last(*store);
    return {.packed = store, .index = index};
  }
  return {};
}

Found find_rts(const Channel& channel, std::uint64_t send) noexcept {
  if (const auto found = channel.tag.open_rts.find(send); found != channel.tag.open_rts.end()) {
    const State state = found->second->state;
    return state == State::unexpected || state == State::claimed ? Found{.op = found->second}
                                                                 : Found{};
  }
  if (channel.tag.packed_rts == 0) return {};
  PackedMessages* const store = channel.record->tag.packed.get();
  const PackedMessages::Index index = store->find_rts(send);
  return index != PackedMessages::none ? Found{.packed = store, .index = index} : Found{};
}

[[gnu::noinline]] Heading heading_of(const Engine& engine, const PackedMessages& store,
                                     PackedMessages::Index index) noexcept {
  Heading heading = store.read(index).heading;
  heading.peer = engine.peers.at(store.peer_index()).handle;
  return heading;
}

Op& claim_message(Engine& engine, const Found& found) {
  Op& op = found.op != nullptr ? *found.op : unpack(engine, *found.packed, found.index);
  if (std::exchange(op.state, State::claimed) == State::unexpected) {
    engine.tag.unexpected.remove(op);
    if (!engine.tag.unexpected.packed().empty()) unpack_oldest(engine);
  }
  return op;
}

void fill_rts(Engine& engine, Channel& channel, const Found& found, ConstBytes payload,
              std::unique_ptr<std::byte[]> stash) {
  const Heading heading = heading_of(engine, found);
  const bool stashed = stash != nullptr;
  require(payload.size() == heading.length, "it sent a payload that does not fit its RTS");
  if (Op* const op = found.op) {
    if (stashed) {
      op->adopt(std::move(stash), payload.size());
      op->mark(Mark::stashed);
    } else {
      op->keep(payload);
    }
    op->rts = false;
    channel.tag.open_rts.erase(heading.send);
  } else {
    found.packed->fill(found.index, payload, std::move(stash), stashed);
    --channel.tag.packed_rts;
  }
  engine.tag.heap.add(heading.length);
  if (stashed) {
    engine.tag.stashed_bytes += stash_cost(heading.length);
    channel.record->tag.stashed_bytes += stash_cost(heading.length);
  } else {
    channel.stream.receive_credit.hold(wire::credit_cost(heading.length));
  }
  const bool awaits_match = heading.has(wire::flag::confirm_match);
  channel.tag.unconfirmed += awaits_match ? 1 : 0;
  answer_rts(engine, channel, heading.send,
             awaits_match ? wire::Outcome::stored : wire::Outcome::received);
}

void forget_message(Engine& engine, Op& message) noexcept {
  delist(engine, record_of(engine, message), message);
  engine.ops.release(message);
  note_freed(engine);
}

void drop_message(Engine& engine, Op& message, wire::Outcome outcome) noexcept {
  PeerRecord& record = record_of(engine, message);
  const Unexpected was{.heading = heading_of(message),
                       .rts = message.rts,
                       .stashed = message.has(Mark::stashed),
                       .orphan = message.channel == nullptr,
                       .status = message.result.status};
  forget_message(engine, message);
  settle_account(engine, record, was, outcome);
}

void drop_messages(Engine& engine, PeerRecord& record) noexcept {
  while (!record.tag.messages.empty())
    drop_message(engine, *record.tag.messages.first(), wire::Outcome::closing);
  while (record.tag.packed && record.tag.packed->size() != 0) {
    const Unexpected was = record.tag.packed->read(record.tag.packed->first());
    record.tag.packed->remove(record.tag.packed->first());
    if (was.rts && !was.orphan) --record.channel->tag.packed_rts;
    engine.tag.heap.remove_message(was.payload.size());
    note_freed(engine);
    settle_account(engine, record, was, wire::Outcome::closing);
  }
  replace_store(engine, record, nullptr);
  if (!record.channel) report_drops(engine, record);
}

void report_drops(const Engine& engine, PeerRecord& record) noexcept {
  const std::uint64_t count = std::exchange(record.tag.dropped, 0);
  if (count == 0) return;
  engine.log.write(LogLevel::warn, "{}: dropped {} of its messages, which nobody had received",
                   PeerName{&record}, count);
}

void trim_heap(Engine& engine) noexcept {
  engine.tag.trim_at = never;
  engine.tag.heap.note_trim(engine.now);
  engine.options.trim_heap();
}

// An RTS stays, as a failed message. Without it, a later message would take the receive that was
// meant for it.
void orphan_messages(Channel& channel, Status status) noexcept {
  PeerRecord& record = *channel.record;
  record.tag.stored.credit = channel.stream.receive_credit.held();
  record.tag.messages.for_each([&](Op& message) {
    if (std::exchange(message.channel, nullptr) == nullptr || !message.rts) return;
    message.result.status = status;
    ++record.tag.stored.open_rts;
  });
  if (record.tag.packed) record.tag.stored.open_rts += record.tag.packed->orphan_all(status);
}

}  // namespace polyrail::engine
