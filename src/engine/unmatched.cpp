#include "engine/unmatched.h"

#include "engine/guard.h"
#include "engine/receiving.h"
#include "engine/rendezvous.h"
#include "engine/stashing.h"
#include "engine/transmit.h"

namespace polyrail::engine {
namespace {

// A peer's messages are packed once the endpoint has the first number as ops, and it the second.
constexpr std::size_t most_unpacked = 4096;
constexpr std::uint32_t least_unpacked_of_peer = 32;
// A store of more messages than this is worth shrinking.
constexpr std::size_t large_store = 1024;
// What a stored message counts for in the heap, apart from its payload.
constexpr std::uint64_t message_bytes = 64;
constexpr Duration trim_delay = std::chrono::milliseconds(100);

PeerRecord& record_of(const Engine& engine, const Op& message) noexcept {
  return engine.peers.at(message.result.peer.index);
}

// Makes an op of a message, in no list. `fill` gives it the payload of one that is no envelope.
template <typename Fill>
[[gnu::always_inline]] inline Op& make_op(Engine& engine, PeerRecord& record,
                                          const Unmatched& message, Fill fill) {
  Op& op = engine.ops.acquire();
  Channel* const channel = message.orphan ? nullptr : record.channel.get();
  try {
    if (!message.envelope) fill(op);
    if (message.offer.address != 0) {
      op.need_transfer().offer = message.offer;
      op.transfer->offer_key = message.offer_key;
    }
    if (message.envelope && channel != nullptr)
      channel->envelopes.emplace(message.heading.send, &op);
  } catch (const std::bad_alloc&) {
    engine.ops.release(op);
    throw;
  }
  describe(op, message.heading);
  op.result.peer = record.handle;
  op.result.status = message.status;
  op.flags = message.heading.flags;
  op.envelope = message.envelope;
  if (message.stashed) op.mark(Mark::stashed);
  op.channel = channel;
  record.messages.push(op);
  ++record.unpacked;
  return op;
}

void let_match(Engine& engine, Op& message) noexcept {
  message.state = State::unmatched;
  engine.unmatched.add(message);
}

void replace_store(Engine& engine, PeerRecord& record,
                   std::unique_ptr<PackedMessages> store) noexcept {
  if (record.packed) engine.unmatched.remove(*record.packed);
  record.packed = std::move(store);
  if (record.packed) engine.unmatched.add(*record.packed);
}

void shrink_store(Engine& engine, PeerRecord& record) noexcept {
  PackedMessages& store = *record.packed;
  if (store.size() == 0) return replace_store(engine, record, nullptr);
  if (store.capacity() <= large_store || store.size() > store.capacity() / 16) return;
  attempt([&] { replace_store(engine, record, store.shrunk()); }, [](Status, const char*) {});
}

[[gnu::noinline]] void pack(Engine& engine, Channel& channel, Unmatched message) {
  PeerRecord& record = *channel.record;
  if (record.packed) {
    record.packed->push(message);
  } else {
    auto store = std::make_unique<PackedMessages>(record.handle.index);
    store->push(message);
    replace_store(engine, record, std::move(store));
  }
  if (message.envelope) ++channel.packed_envelopes;
}

[[gnu::noinline]] Op& unpack(Engine& engine, PackedMessages& store, PackedMessages::Index index) {
  PeerRecord& record = engine.peers.at(store.peer_index());
  const Unmatched message = store.read(index);
  // A short payload may lie in the slot itself.
  const bool copied = message.payload.size() <= sizeof(std::uint64_t);
  Op& op = make_op(engine, record, message, [&](Op& made) {
    if (copied) return made.keep(message.payload);
    made.adopt(store.remove(index), message.payload.size());
  });
  if (copied) store.remove(index);
  if (message.envelope && op.channel != nullptr) --op.channel->packed_envelopes;
  shrink_store(engine, record);
  return op;
}

// Receives from any peer look at the ops first. Each op that they take makes room for one packed
// message, a peer at a time, so that no peer's messages wait behind another's for ever.
[[gnu::noinline]] void unpack_oldest(Engine& engine) noexcept {
  if (engine.unmatched.size() >= most_unpacked) return;
  PackedMessages* const store = engine.unmatched.packed().first();
  engine.unmatched.put_last(*store);
  attempt([&] { let_match(engine, unpack(engine, *store, store->first())); },
          [](Status, const char*) {});
}

// While some messages are left, the rest of the backlog gets a moment to go too.
[[gnu::noinline]] void plan_trim(Engine& engine) noexcept {
  engine.trim_at =
      std::min(engine.trim_at, std::max(engine.heap.trim_at(), engine.now + trim_delay));
  if (engine.unmatched.empty() && engine.heap.trim_at() <= engine.now) trim_heap(engine);
}

void note_freed(Engine& engine, std::size_t payload) noexcept {
  if (engine.heap.remove(message_bytes + payload)) [[unlikely]]
    plan_trim(engine);
}

[[gnu::noinline]] void confirm(Engine& engine, Channel& channel, const wire::Done& done) noexcept {
  guarded(engine, channel, [&] { notify(engine, channel, done); });
}

// The account of the message's own channel has been closed already if it is an orphan. A stashed
// one took no credit, but its sender has closed.
[[gnu::noinline]] void note_drop(PeerRecord& record, const Unmatched& message,
                                 std::uint32_t cost) noexcept {
  ++record.dropped;
  if (message.orphan && !message.stashed) record.untold->kept.units -= cost;
}

// Gives back what a message has cost. Only its own channel hears of its `outcome`; a later one
// has inherited the cost.
[[gnu::always_inline]] inline void settle_account(Engine& engine, PeerRecord& record,
                                                  const Unmatched& message,
                                                  wire::Outcome outcome) noexcept {
  const Heading& heading = message.heading;
  Channel* const channel = record.channel.get();
  if (message.envelope && !message.orphan)
    return answer_envelope(engine, *channel, heading.send, outcome);
  if (message.envelope) {
    if (message.status == Status::withdrawn) return;  // it has had its answer
    --record.stored.envelopes;
    if (channel != nullptr) confirm(engine, *channel, {});
    return;
  }
  const std::uint32_t cost = wire::credit_cost(heading.length);
  if (outcome == wire::Outcome::closing) note_drop(record, message, cost);
  if (message.stashed) {
    engine.stashed_bytes -= stash_cost(heading.length);
  } else if (channel == nullptr) {
    record.stored.credit -= cost;
  } else {
    channel->receive_credit.unhold(cost);
    free_credit(engine, *channel, heading.length, outcome == wire::Outcome::closing);
  }
  if (message.orphan || !heading.has(wire::flag::confirm_match)) return;
  --channel->unconfirmed;
  confirm(engine, *channel, {.send = heading.send, .outcome = outcome});
}

}  // namespace

void keep_unmatched(Engine& engine, Channel& channel, const Unmatched& message) {
  PeerRecord& record = *channel.record;
  require(channel.envelopes.size() + channel.packed_envelopes + channel.unconfirmed +
                  record.stored.envelopes <=
              wire::max_unanswered + wire::max_parting_extra,
          "it sent more unmatched messages than the limit");
  engine.heap.add(message_bytes + message.payload.size());
  if (message.envelope) queue_for_stash(engine, channel, message.heading.send);
  if (record.packed ||
      (record.unpacked >= least_unpacked_of_peer && engine.unmatched.size() >= most_unpacked)) {
    return pack(engine, channel, message);
  }
  let_match(engine, make_op(engine, record, message, [&](Op& op) { op.keep(message.payload); }));
}

[[gnu::noinline]] Found find_packed(Engine& engine, const Key& key, std::uint64_t ignore,
                                    const PeerRecord* source) noexcept {
  const auto& stores = engine.unmatched.packed();
  for (PackedMessages* store = source != nullptr ? source->packed.get() : stores.first();
       store != nullptr; store = source != nullptr ? nullptr : stores.next(*store)) {
    const PackedMessages::Index index = store->find(key, ignore);
    if (index == PackedMessages::none) continue;
    engine.unmatched.put_last(*store);
    return {.packed = store, .index = index};
  }
  return {};
}

Found find_envelope(const Channel& channel, std::uint64_t send) noexcept {
  if (const auto found = channel.envelopes.find(send); found != channel.envelopes.end()) {
    const State state = found->second->state;
    return state == State::unmatched || state == State::claimed ? Found{.op = found->second}
                                                                : Found{};
  }
  if (channel.packed_envelopes == 0) return {};
  PackedMessages* const store = channel.record->packed.get();
  const PackedMessages::Index index = store->find_envelope(send);
  return index != PackedMessages::none ? Found{.packed = store, .index = index} : Found{};
}

Heading heading_of(const Engine& engine, const Found& found) noexcept {
  if (found.op != nullptr) return heading_of(*found.op);
  Heading heading = found.packed->read(found.index).heading;
  heading.peer = engine.peers.at(found.packed->peer_index()).handle;
  return heading;
}

Op& claim_message(Engine& engine, const Found& found) {
  Op& op = found.op != nullptr ? *found.op : unpack(engine, *found.packed, found.index);
  if (std::exchange(op.state, State::claimed) == State::unmatched) {
    engine.unmatched.remove(op);
    if (!engine.unmatched.packed().empty()) unpack_oldest(engine);
  }
  return op;
}

void fill_envelope(Engine& engine, Channel& channel, const Found& found, ConstBytes payload,
                   std::unique_ptr<std::byte[]> stash) {
  const Heading heading = heading_of(engine, found);
  const bool stashed = stash != nullptr;
  require(payload.size() == heading.length, "it sent a payload that does not fit its envelope");
  if (Op* const op = found.op) {
    if (stashed) {
      op->adopt(std::move(stash), payload.size());
      op->mark(Mark::stashed);
    } else {
      op->keep(payload);
    }
    op->envelope = false;
    channel.envelopes.erase(heading.send);
  } else {
    found.packed->fill(found.index, payload, std::move(stash), stashed);
    --channel.packed_envelopes;
  }
  engine.heap.add(heading.length);
  if (stashed) {
    engine.stashed_bytes += stash_cost(heading.length);
  } else {
    channel.receive_credit.hold(wire::credit_cost(heading.length));
  }
  const bool awaits_match = heading.has(wire::flag::confirm_match);
  channel.unconfirmed += awaits_match ? 1 : 0;
  answer_envelope(engine, channel, heading.send,
                  awaits_match ? wire::Outcome::stored : wire::Outcome::received);
}

void forget_envelope(Engine& engine, Op& message) noexcept {
  if (message.state == State::unmatched) engine.unmatched.remove(message);
  --record_of(engine, message).unpacked;
  const std::size_t payload = message.envelope ? 0 : message.result.message_bytes;
  leave<Owned>(message);
  engine.ops.release(message);
  note_freed(engine, payload);
}

void drop_message(Engine& engine, Op& message, wire::Outcome outcome) noexcept {
  PeerRecord& record = record_of(engine, message);
  const Unmatched was{.heading = heading_of(message),
                      .envelope = message.envelope,
                      .stashed = message.has(Mark::stashed),
                      .orphan = message.channel == nullptr,
                      .status = message.result.status};
  forget_envelope(engine, message);
  settle_account(engine, record, was, outcome);
}

void drop_messages(Engine& engine, PeerRecord& record) noexcept {
  while (!record.messages.empty())
    drop_message(engine, *record.messages.first(), wire::Outcome::closing);
  while (record.packed && record.packed->size() != 0) {
    const Unmatched was = record.packed->read(record.packed->first());
    record.packed->remove(record.packed->first());
    if (was.envelope && !was.orphan) --record.channel->packed_envelopes;
    note_freed(engine, was.payload.size());
    settle_account(engine, record, was, wire::Outcome::closing);
  }
  replace_store(engine, record, nullptr);
  if (!record.channel) report_drops(engine, record);
}

void report_drops(const Engine& engine, PeerRecord& record) noexcept {
  const std::uint64_t count = std::exchange(record.dropped, 0);
  if (count == 0) return;
  engine.log.write(LogLevel::warn, "peer {}: dropped {} of its messages, which nobody had received",
                   record.handle.index, count);
}

void trim_heap(Engine& engine) noexcept {
  engine.trim_at = never;
  engine.heap.note_trim(engine.now);
  engine.options.trim_heap();
}

// An envelope stays, as a failed message. Without it, a later message would take its receive.
void orphan_messages(Channel& channel, Status status) noexcept {
  PeerRecord& record = *channel.record;
  record.stored.credit = channel.receive_credit.held();
  record.messages.for_each([&](Op& message) {
    if (std::exchange(message.channel, nullptr) == nullptr || !message.envelope) return;
    message.result.status = status;
    ++record.stored.envelopes;
  });
  if (record.packed) record.stored.envelopes += record.packed->orphan_all(status);
}

}  // namespace polyrail::engine
