// Stores the messages that no receive has matched yet, and accounts for what they cost.
//
// The first few are ops, which matching.h indexes. A peer's further ones are packed, and become ops
// again only as they are taken. So of one peer's messages, the ops are always the earlier ones.
#pragma once

#include "engine/core/engine.h"
#include "engine/tag/credit.h"

namespace polyrail::engine {

// A stored message is either an op, or a slot of a packed store.
struct Found {
  Op* op = nullptr;
  PackedMessages* packed = nullptr;
  PackedMessages::Index index = 0;

  explicit operator bool() const noexcept { return op != nullptr || packed != nullptr; }
};

// A peer's further messages are packed once the endpoint holds this many messages as ops, unless
// few of those are that peer's.
inline constexpr std::size_t most_unpacked = 4096;

// Makes an op one of the peer's stored messages, which matching does not see yet. `channel` is null
// if the message has outlived its own.
[[gnu::always_inline]] inline void enlist(PeerRecord& record, Op& message, const Heading& heading,
                                          Channel* channel, Status status, bool rts) noexcept {
  record.tag.messages.push(message);
  ++record.tag.unpacked;
  describe(message, heading);
  message.result.status = status;
  message.flags = heading.flags;
  message.rts = rts;
  message.channel = channel;
}

// Takes a stored message out of matching, its peer's list and the heap's account. The op keeps the
// payload, and is the caller's.
[[gnu::always_inline]] inline void delist(Engine& engine, PeerRecord& record,
                                          Op& message) noexcept {
  if (message.state == State::unexpected) engine.tag.unexpected.remove(message);
  record.tag.messages.remove(message);
  --record.tag.unpacked;
  engine.tag.heap.remove_message(message.rts ? 0 : message.result.message_bytes);
}

[[gnu::always_inline]] inline void let_match(Engine& engine, Op& message) noexcept {
  message.state = State::unexpected;
  engine.tag.unexpected.add(message);
}

[[gnu::always_inline]] inline void note_arrival(Engine& engine, std::size_t payload) noexcept {
  engine.tag.heap.add_message(payload);
  engine.tag.newly_stored = true;
}

// Books an eager payload that has been stored.
[[gnu::always_inline]] inline void charge_for(Engine& engine, Channel& channel,
                                              std::size_t length) noexcept {
  channel.stream.receive_credit.hold(wire::credit_cost(length));
  note_arrival(engine, length);
}

// Returns whether an eager message can be stored with no call: inside a spare op, unindexed.
[[gnu::always_inline]] inline bool can_keep_short(const Engine& engine, const Channel& channel,
                                                  std::size_t length) noexcept {
  return length <= short_copy_bytes && engine.ops.has_spare() &&
         engine.tag.unexpected.is_simple() && engine.tag.unexpected.size() < most_unpacked &&
         channel.stream.receive_credit.covers(wire::credit_cost(length));
}

// Returns whether a message that glance() has found lies inside its op, and owes only its credit.
[[gnu::always_inline]] inline bool is_kept_short(const Engine& engine, const Op& message) noexcept {
  return !message.rts && !message.has_extras && message.channel != nullptr &&
         (message.flags & wire::flag::confirm_match) == 0 && !engine.tag.heap.is_worth_watching();
}

// Stores a message that has just arrived. The payload of an eager one is within the credit.
void keep_unexpected(Engine& engine, Channel& channel, const Unexpected& message);

Found find_packed(Engine& engine, const Key& key, std::uint64_t ignore,
                  const PeerRecord* source) noexcept;
// Returns the earliest stored message that fits. `source` is null for any peer.
[[gnu::always_inline]] inline Found find_unexpected(Engine& engine, const Key& key,
                                                    std::uint64_t ignore,
                                                    const PeerRecord* source) noexcept {
  UnexpectedMessages& stored = engine.tag.unexpected;
  if (stored.empty()) return {};
  Op* const op = stored.find(key, ignore);
  if (op != nullptr || stored.packed().empty()) return {.op = op};
  return find_packed(engine, key, ignore, source);
}
// Returns the unexpected or claimed RTS with this id, if there is one.
Found find_rts(const Channel& channel, std::uint64_t send) noexcept;
Heading heading_of(const Engine& engine, const PackedMessages& store,
                   PackedMessages::Index index) noexcept;
inline Heading heading_of(const Engine& engine, const Found& found) noexcept {
  return found.op != nullptr ? heading_of(*found.op)
                             : heading_of(engine, *found.packed, found.index);
}
// Takes the message out of matching, as an op in State::claimed. If it throws, nothing has changed.
Op& claim_message(Engine& engine, const Found& found);

// Gives an RTS the payload that has followed it, and answers it. `stash` holds the payload if
// we fetched it; otherwise it came within the credit.
void fill_rts(Engine& engine, Channel& channel, const Found& found, ConstBytes payload,
              std::unique_ptr<std::byte[]> stash);

// Forgets a stored message without a word to its sender, such as an RTS that a receive will answer.
void forget_message(Engine& engine, Op& message) noexcept;
// Forgets an unexpected or claimed message, and tells its sender if the sender waits for a FIN.
void drop_message(Engine& engine, Op& message, wire::Outcome outcome) noexcept;
// Drops all stored messages of a peer that we are leaving.
void drop_messages(Engine& engine, PeerRecord& record) noexcept;
// Logs how many of the peer's messages have been dropped since the last report.
void report_drops(const Engine& engine, PeerRecord& record) noexcept;
// Gives the memory of a backlog that has drained back to the system.
void trim_heap(Engine& engine) noexcept;
// Lets the messages of a channel that ends outlive it.
void orphan_messages(Channel& channel, Status status) noexcept;

}  // namespace polyrail::engine
