// Stores the messages that no receive has matched yet, and accounts for what they cost.
//
// The first few are ops, which matching.h indexes. A peer's further ones are packed, and become ops
// again only as they are taken. So of one peer's messages, the ops are always the earlier ones.
#pragma once

#include "engine/core/engine.h"

namespace polyrail::engine {

// A stored message is either an op, or a slot of a packed store.
struct Found {
  Op* op = nullptr;
  PackedMessages* packed = nullptr;
  PackedMessages::Index index = 0;

  explicit operator bool() const noexcept { return op != nullptr || packed != nullptr; }
};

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
Heading heading_of(const Engine& engine, const Found& found) noexcept;
// Takes the message out of matching, as an op in State::claimed. If it throws, nothing has changed.
Op& claim_message(Engine& engine, const Found& found);

// Gives an RTS the payload that has followed it, and answers it. `stash` holds the payload if
// we fetched it; otherwise it came within the credit.
void fill_rts(Engine& engine, Channel& channel, const Found& found, ConstBytes payload,
              std::unique_ptr<std::byte[]> stash);

// Forgets an RTS whose receive takes over the duty to answer it.
void forget_rts(Engine& engine, Op& message) noexcept;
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
