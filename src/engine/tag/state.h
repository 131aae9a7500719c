// The state of the tagged-message layer. Only that layer writes it.
#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "engine/tag/heap_watch.h"
#include "engine/tag/matching.h"
#include "engine/tag/packed_messages.h"

namespace polyrail::engine {

// Counts what a peer's unexpected messages still cost once their channels have ended.
struct Stored {
  std::uint32_t credit = 0;
  std::uint32_t open_rts = 0;
};

// Tracks the payloads that we fetch from a peer that is closing or blocked.
struct Stash {
  bool parting = false;
  bool dropped = false;               // a fetched message was dropped since we began to leave
  std::vector<std::uint64_t> wanted;  // by the peer's id, in order, from `next` on
  std::size_t next = 0;
  std::unordered_map<std::uint64_t, Op*> fetches;
  std::uint64_t fetching_bytes = 0;  // the stash_cost() of those
};

// Tracks whether the peer is blocked on sends that only a receive of ours would end.
struct BlockedPeer {
  std::vector<std::uint64_t> waiting;  // their ids, in order, from `next` on; some have ended
  std::size_t next = 0;
  std::size_t prune_at = 0;  // the size at which `waiting` is next cleared of those
  bool at_once = false;      // it was blocked, and we have taken nothing that was fetched since
  bool just_freed = false;   // the same, and no look has found it blocked again
  std::uint64_t first_when_freed = 0;  // the id of its earliest stored message then
  // Until we store so many bytes of its beyond the credit, a short standstill frees it.
  std::uint64_t allowance = 0;

  // What the looks have seen, and since when it has been so.
  std::uint64_t oldest = 0;
  std::uint32_t held = 0;  // the least
  Time since{};
  Time moved_at{};  // like `since`, but freeing the peer does not renew it
};

// Tracks since when the application has been making calls, and has received from nobody.
struct IdleWatch {
  std::uint32_t receipts = 0;  // a sum that changes with each message that is received
  Time looked_at{};
  Time since{};
};

// The oldest of our payloads that wait for credit, and when it was first seen to be that.
struct CreditWatch {
  std::uint64_t oldest = 0;
  Time since{};
};

// A peer's unexpected messages outlive its channels.
struct TagPeer {
  List<Op, Owned> messages;         // unexpected or claimed, in order
  std::uint32_t unpacked = 0;       // the length of `messages`
  std::uint32_t dropped = 0;        // eager messages that were dropped, and are not logged yet
  Stored stored;                    // its `credit` counts only while there is no channel
  std::uint64_t stashed_bytes = 0;  // of the payloads that have landed
  std::unique_ptr<PackedMessages> packed;  // the later messages, if there are many
};

// The messages and receives whose RTS is not yet answered, by the peer's id.
using OpenRts = std::unordered_map<std::uint64_t, Op*>;

struct TagChannel {
  List<Op, Owned> backlog;  // sends that have not left, in order
  List<Op, Owned> posted;   // directed receives that are indexed

  std::size_t backlog_size = 0;
  std::size_t injects = 0;  // not yet delivered, although the caller was told ok
  List<Op, Owned> awaiting;
  List<Op, InOrder> unsent_payloads;  // small awaiting sends that wait for credit
  std::uint32_t unanswered = 0;       // sends that are awaiting, withdrawn or stale
  std::uint32_t stale_rts = 0;        // RTS frames of earlier channels that the peer stores
  std::uint32_t restarts_owed = 0;
  bool said_parting = false;
  std::unordered_map<std::uint64_t, std::optional<rail::Claims>> withdrawn;

  OpenRts open_rts;
  std::uint32_t packed_rts = 0;   // unanswered RTS frames that are packed
  std::uint32_t unconfirmed = 0;  // unexpected eager messages owed a FIN
  List<Op, Owned> receiving;
  List<Op, Owned> kept;  // pushed payloads of unexpected messages, oldest first
  std::uint32_t restarts_awaited = 0;
  Stored inherited;  // what the peer's earlier channels had left when this one was made
  Stash stash;
  BlockedPeer blocked;
  CreditWatch credit_watch;
};

struct TagEngine {
  void forget_arrivals() noexcept { newly_stored = false; }

  PostedReceives posted;
  UnexpectedMessages unexpected;
  List<Op, Owned> undirected;    // receives from any peer that are indexed
  OpenRts::node_type spare_rts;  // so that a lone large message allocates nothing
  std::uint64_t stashed_bytes = 0;
  std::uint64_t fetching_bytes = 0;  // the part of that which has yet to land
  HeapWatch heap;
  Time trim_at = never;
  bool newly_stored = false;  // an unexpected message has arrived since forget_arrivals()
  bool hurries_gpu_sends = false;
  bool told_of_no_credit = false;
  bool told_of_no_room = false;
  std::uint32_t late_receipts = 0;  // counts the received messages that had no credit; it wraps
  IdleWatch idle;
};

}  // namespace polyrail::engine
