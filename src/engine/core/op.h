// The record of one operation, of a message that no receive has matched yet, or of a peer's
// one-sided operation that we serve.
#pragma once

#include <polyrail/operation.h>

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/list.h"
#include "base/time.h"
#include "engine/core/coverage.h"
#include "engine/core/gpu_side.h"
#include "engine/core/rma_op.h"
#include "rail/rail.h"

namespace polyrail::engine {

struct PinnedMemory;
struct Protocol;

struct KeyHook {
  Op* next = nullptr;  // with the same key, in a circle
  Op* previous = nullptr;
  Op* chain = nullptr;  // the next key in the bucket; valid in a key's first op only
};

// What a large payload needs beyond its Op. Made only once it is needed.
struct Transfer : Hook<Working> {
  Transfer() noexcept {}  // NOLINT(*-use-equals-default): that would first zero all of it

  Op* op = nullptr;
  std::shared_ptr<PinnedMemory> pinned;  // once an RDMA link has been considered for it

  // Copying directly.
  rail::Loan loan;
  std::optional<rail::Claims> claims;             // if the peer may take a share
  std::unique_ptr<rail::PeerMemory> peer_memory;  // unless it goes through a window
  rail::Traffic* direct_traffic = nullptr;        // set while a message is being copied directly
  rail::Pieces pieces;                            // of a message
  std::uint64_t peer_address = 0;                 // of a message
  std::unique_ptr<rail::Stopwatch> stopwatch;

  // Sending.
  std::uint64_t cursor = 0;  // [cursor, end) is yet to be handed to links
  std::uint64_t end = 0;
  int node = rail::any_node;  // of the buffer, if that makes a difference
  bool any_left = false;
  bool all_left = false;
  bool announced = false;               // it has had its one chance to be pushed
  bool recalled = false;                // a cancelled send that the peer may still be taking
  std::optional<std::uint64_t> pushed;  // the bytes that left unasked, until the peer answers
  rail::Traffic* push_traffic = nullptr;

  wire::Offer offer;  // ours or the peer's

  // Receiving.
  wire::RailKey offer_key;
  bool pulled = false;
  Coverage coverage;
  Status outcome = Status::ok;  // while quiescing
  Time patience = never;        // when to report `unfenced`, or to drop a kept payload
};

enum class State : std::uint8_t {
  free,
  queued,      // a send in its channel's backlog
  awaiting,    // a send that has left, and awaits its FIN
  posted,      // an unmatched receive
  receiving,   // a receive whose payload is on its way
  quiescing,   // a receive or a direct RMA op that has ended, while its peer may still copy
  retired,     // a receive_many() or a flush of all peers, whose parts are unfinished
  unexpected,  // a message
  claimed,     // a message that peek() set aside
  stashing,    // a payload on its way into memory of our own
  keeping,     // the same for a pushed payload, until its receive comes
  // Those that have an RMA op.
  pending,    // waits to start
  requested,  // awaits the target's answer
  direct,     // copies directly
  trailing,   // a flush or a lone notification, which waits for those before it
  serving,    // a peer's, whose chunks we send or place
  assisting,  // a peer's, which copies directly
  revoking,
  completed,
};

// What more there is to do when an op's completion is taken.
enum class Notice : std::uint8_t {
  none,
  queued,  // it says `unfenced`, and the op goes on
  taken,   // the same, afterwards
  owed,    // it is a notification, whose sender has to hear
};

// Rare facts about a message or a send.
enum class Mark : std::uint8_t {
  none,
  stashed,        // a message whose payload takes no credit
  awaits_credit,  // a send in its channel's unsent_payloads
  payload_sent,   // a send whose payload has followed its RTS unasked
};

enum class Report : std::uint8_t { always, failure, nothing };

constexpr Report report_of(const auto& options) noexcept {
  return options.silent ? Report::failure : Report::always;
}

// `to = from`, in one piece. GCC would take the halves apart.
[[gnu::always_inline]] inline void assign(Peer& to, const Peer& from) noexcept {
  std::memcpy(static_cast<void*>(&to), &from, sizeof to);
}

// `to = from`, but for `reserved`. Given a temporary, GCC would first clear all of `to` with `rep
// stos`, which takes as long as the rest of a small message.
[[gnu::always_inline]] inline void assign(Completion& to, const Completion& from) noexcept {
  to.status = from.status;
  to.operation = from.operation;
  to.tagged = from.tagged;
  to.has_data = from.has_data;
  assign(to.peer, from.peer);
  to.context = from.context;
  to.tag = from.tag;
  to.data = from.data;
  to.bytes = from.bytes;
  to.message_bytes = from.message_bytes;
  to.buffer = from.buffer;
}

struct alignas(64) Op : Hook<InOrder>, Hook<Owned> {
  // While the op waits to match, `peer`, `tag` and `tagged` are its key.
  Completion result;

  std::uint32_t index = 0;
  std::uint32_t generation = 1;
  State state = State::free;
  Report report = Report::always;
  Notice notice = Notice::none;
  bool has_extras = false;  // some field below `channel` may be set
  std::uint8_t flags = 0;   // wire::flag
  bool rts = false;
  std::uint8_t pattern = 0;   // of a receive that a message has passed over
  Priority priority{};        // valid while its transfer takes turns
  Status doubt = Status::ok;  // the status of its Operation::quiet

  std::byte* base = nullptr;  // the buffer, unless there are parts
  std::size_t capacity = 0;
  std::uint64_t ignore = 0;
  std::uint64_t order = 0;           // among the receives that a message has passed over; else 0
  List<Op, Owned>* owner = nullptr;  // the list that a posted receive joins once it is passed over
  KeyHook by_key;
  const Protocol* protocol = nullptr;  // valid while it has a transfer or a GPU side
  std::uint64_t remote_id = 0;         // the peer's name for its half
  Channel* channel = nullptr;          // null once the channel has ended

  std::vector<Bytes> parts;
  std::unique_ptr<std::byte[]> stored;  // the library's own copy of a payload
  std::unique_ptr<Transfer> transfer;
  std::unique_ptr<RmaOp> rma;
  std::unique_ptr<GpuSide> gpu;  // after the RMA op, whose lease has to outlast its copies
  Op* parent = nullptr;          // the receive_many() or flush that this is a part of
  std::size_t min_free = 0;      // not 0 in a receive_many()
  std::uint32_t children = 0;    // its unfinished parts
  std::uint32_t slot = 0;        // of an unexpected message, while those are indexed
  Unpacker unpack = nullptr;
  Mark marked = Mark::none;
  std::array<std::byte, short_copy_bytes> short_payload{};  // instead of `stored`

  // Never 0, and never the same for two ops that could be confused.
  [[nodiscard]] std::uint64_t id() const noexcept {
    return (std::uint64_t{generation} << 32U) | index;
  }

  [[nodiscard]] bool has(Mark wanted) const noexcept { return marked == wanted; }
  void mark(Mark given) noexcept {
    marked = given;
    has_extras = true;
  }

  void take_rma(std::unique_ptr<RmaOp> given) noexcept;
  // It may be null.
  void take_gpu(std::unique_ptr<GpuSide> given) noexcept;
  // Makes the buffer a copy of `payload` that the op owns.
  void keep(ConstBytes payload) {
    if (payload.size() > short_payload.size()) return keep_on_heap(payload);
    make_short_buffer(payload.size());
    copy_short(base, payload.data(), payload.size());
  }
  void make_short_buffer(std::size_t length) noexcept {
    base = short_payload.data();
    capacity = length;
  }
  void keep_on_heap(ConstBytes payload);
  // Makes this storage the buffer.
  void adopt(std::unique_ptr<std::byte[]> storage, std::size_t length) noexcept;
  // Has this storage take the whole payload of a peer's send, which no receive has matched.
  void hold_for(Channel& from, std::uint64_t send, std::unique_ptr<std::byte[]> storage,
                std::size_t length) noexcept;
  void set_parts(std::span<const Bytes> list);
  // Replaces `out` with the stretch of the buffer from `offset` on.
  void slice(std::size_t offset, std::size_t length, std::vector<Bytes>& out) const;
};

// The engine keeps one kind of buffer, and never writes to one that it sends from.
inline Bytes unconst(ConstBytes buffer) noexcept {
  return {const_cast<std::byte*>(buffer.data()), buffer.size()};  // NOLINT(*-const-cast)
}

inline bool is_recalled(const Op& send) noexcept {
  return send.transfer && send.transfer->recalled;
}

// Returns whether the whole payload has left, as chunks or in a frame, so that the peer may have
// it.
inline bool has_all_left(const Op& op) noexcept {
  return op.has(Mark::payload_sent) || (op.transfer && op.transfer->all_left);
}

}  // namespace polyrail::engine
