// All the protocol state shared with one peer. It outlives its links.
#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <queue>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/list.h"
#include "base/time.h"
#include "engine/credits.h"
#include "engine/gauge.h"
#include "engine/job.h"
#include "engine/op.h"
#include "engine/retention.h"
#include "rail/rail.h"
#include "wire/greeting.h"

namespace polyrail::engine {

struct PeerRecord;

// The engine's side of a link.
struct Port final : rail::Attachment, Hook<Owned> {
  enum class Stage : std::uint8_t {
    stranger,       // accepted; awaits a hello, and then a response
    dialling_back,  // dialled only to see whether it opens
    opening,        // dialled; awaits the rail
    greeting,       // sent a hello; awaits the challenge, and then the welcome
    welcomed,       // sent a welcome; awaits any frame, lest ours overtake the welcome
    up,
    closed,
  };

  rail::Link* link = nullptr;
  Channel* channel = nullptr;
  Stage stage = Stage::stranger;
  std::uint32_t lane = 0;
  std::uint64_t epoch = 0;
  Time deadline = never;        // of a stranger, an opening link, or an RDMA link that is not up
  std::uint64_t called_by = 0;  // the incarnation of the channel whose call a stranger answers
  bool control = false;         // it carries no payload

  // Of its handshake.
  bool challenged = false;  // the challenge has been sent or taken, and there is a key
  bool doubted = false;     // the rail has been asked who holds its far end
  wire::Nonce nonce{};      // of our hello
  wire::LinkKey key{};

  // Of one that is up.
  bool suspect = false;
  Time since{};                               // it came up, or last became suspect or trusted
  Time trusted_from{};                        // with numbered frames, if there is a choice
  std::optional<std::uint32_t> frames_until;  // where it last ceased to be the primary
  Duration round_trip{};                      // of late, queues included
  Gauge gauge;
  std::size_t unmarked = 0;       // bytes of frames since the last mark
  bool sent_unconfirmed = false;  // some chunk that the gauge does not know
  bool refused_chunk = false;     // in this turn
  bool lent_last = false;         // the last chunk that it was given
  std::optional<wire::Chunk> landing;
  std::vector<wire::Chunk> receipts;  // that we owe
  device::Block block;                // where a chunk for GPU memory is landing
  std::uint64_t block_for = 0;        // that op
};

inline Port& port_of(rail::Link& link) noexcept {
  return static_cast<Port&>(*link.attachment);  // NOLINT(*-static-cast-downcast): only we attach
}

// What we know of one way to the peer.
struct LaneState {
  rail::Lane lane;
  rail::Rail* rail = nullptr;  // null if only the peer can dial it
  std::uint64_t epoch = 0;     // of its latest agreed link; 0 if it never had one
  bool sole_way = false;       // a pair whose rail takes no part in first contact
  bool proven = false;         // a link was once up
  std::uint64_t route = 0;     // of that link
  Duration round_trip{};       // likewise
  unsigned failures = 0;       // dials in a row
  bool worn_out = false;       // it has had its tries, so a slower lane may be dialled
  bool only_absent = true;     // so far in the current dial
  bool absent = false;         // the last dial found nobody listening
  Time retry_at{};
  unsigned flaps = 0;  // times that a link which was up has failed, of late
  Time failed_at{};
  std::string fate{};  // of its last link, for people
  // Of an RDMA lane.
  bool hesitated = false;
  bool unreachable = false;  // its last link or dial failed, and not for want of the peer's engine
};

// A route that has worked, on which our dials are now refused.
struct Refusal {
  std::uint64_t route = 0;
  Time first{};
  Time last{};
};

// A control frame that waits for its turn.
struct Control {
  wire::Type type{};
  std::uint8_t length = 0;
  std::array<std::byte, sizeof(wire::Share) + sizeof(wire::RailKey)> body{};
  std::vector<std::byte> long_body{};  // instead of `body`
  std::size_t sent = 0;                // of that
};

// A call or a reply that has yet to leave.
struct PendingCall {
  wire::Type type{};
  std::uint32_t lane = 0;
  std::vector<std::byte> body;
};

struct EarlyFrame {
  std::vector<std::byte> bytes;
  rail::Traffic* traffic = nullptr;
};

using Timers = std::set<std::pair<Time, std::uint32_t>>;  // by peer index

// In all but the first, whatever the peer sends is dropped.
enum class Leaving : std::uint8_t {
  no,
  rejoining,  // it was removed and added again, and has yet to answer our restart
  removed,
  closing,
};

// What a peer's unmatched messages have left to account for, once their channels have ended.
struct Stored {
  std::uint32_t credit = 0;
  std::uint32_t envelopes = 0;
};

// The payloads that we fetch from a peer that is closing.
struct Stash {
  bool parting = false;
  std::vector<std::uint64_t> wanted;  // by the peer's id, in order, from `next` on
  std::size_t next = 0;
  std::unordered_map<std::uint64_t, Op*> pulls;
};

struct Channel : Hook<Working> {
  // What every message touches.
  rail::Link* primary = nullptr;     // carries the numbered frames; null while no link is up
  rail::Rings* rings = nullptr;      // the primary's
  rail::Traffic* traffic = nullptr;  // the primary's
  std::size_t eager_limit = 0;
  bool lossless = false;  // as the primary is
  bool by_rdma = false;   // likewise
  Leaving leaving = Leaving::no;
  bool ack_due = false;
  bool ended = false;
  bool striping =
      false;  // it has had several links or a slow one, and asks for receipts ever since
  Peer peer;
  std::uint32_t next_out = 0;
  std::uint32_t next_in = 0;
  SendCredit send_credit;
  ReceiveCredit receive_credit;
  List<Op, Owned> backlog;  // sends that have not left, in order
  List<Op, Owned> posted;   // directed receives that have been passed over
  Retention retention;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;

  // Sending.
  std::size_t backlog_size = 0;
  std::size_t injects = 0;  // not yet delivered, although the caller was told "done"
  List<Op, Owned> awaiting;
  List<Op, InOrder> unsent_payloads;  // of those, the small ones that wait for credit
  std::uint32_t unanswered = 0;       // awaiting, withdrawn, and stale
  std::uint32_t stale_envelopes = 0;  // of earlier channels, that the peer still stores
  std::uint32_t restarts_owed = 0;
  bool said_parting = false;
  std::uint64_t losses =
      0;  // messages that have failed with nobody to hear, and are not logged yet
  std::unordered_map<std::uint64_t, std::unique_ptr<rail::DirectSend>> withdrawn;
  List<Transfer, Working> pulled;              // with chunks to hand out
  std::queue<Flight, std::list<Flight>> redo;  // chunks to hand out again, before those
  Time late_look_at{};
  std::queue<Control, std::list<Control>> control;
  std::size_t control_bytes = 0;  // in their long bodies
  std::size_t queued_notes = 0;   // among them

  // Receiving.
  std::unordered_map<std::uint64_t, Op*> envelopes;  // not yet answered, by the peer's id
  std::uint32_t packed_envelopes = 0;                // the same, among the record's packed messages
  std::uint32_t unconfirmed = 0;                     // unmatched eager messages owed a `done`
  List<Op, Owned> receiving;
  std::unordered_map<std::uint32_t, EarlyFrame> early;  // by sequence number
  std::size_t early_bytes = 0;
  std::size_t unacked_bytes = 0;
  Time ack_at = never;
  bool receipts_due = false;
  bool dropped = false;  // something of the peer's, since we began to leave
  std::uint32_t restarts_awaited = 0;
  Stored inherited;  // when the channel was made
  Stash stash;

  OneSided one_sided;
  LeaseOut lease_out;
  LeaseIn lease_in;
  std::uint64_t fallbacks = 0;
  GpuChannel gpu;
  std::string unpinned;  // why the last payload for an RDMA link could not be pinned
  std::vector<std::uint64_t> forbidden;  // ops that strict mode has to end for that

  // Links.
  PeerRecord* record = nullptr;
  wire::Card card;
  bool cuda_ipc = false;  // both sides copy between GPUs
  std::string detour;     // why a quicker rail is not in use, if one failed
  std::uint64_t incarnation = 0;
  std::uint64_t peer_incarnation = 0;  // 0 until a handshake tells
  std::uint64_t epoch = 0;             // the highest seen
  List<Port, Owned> ports;
  List<Port, Owned> dial_backs;
  std::vector<std::uint64_t> open_routes;  // on which a dial of ours has been accepted
  std::vector<Refusal> refusals;
  std::uint32_t frames_heard = 0;  // received and acknowledged ones, when last tended
  Time heard_at{};                 // when the peer last showed that it lives
  std::vector<LaneState> lanes;
  std::vector<PendingCall> calls;
  bool was_up = false;
  bool pairs_links = false;  // this side dials the pairs
  bool knows_sole_ways = false;
  std::uint64_t traffic_seen = 0;
  Time alert_until{};
  Time warn_from{};
  bool needs_tending = true;
  bool reachable = false;  // when last tended
  Duration out_of_reach{};
  // Its last healthy link has. A path that drops only large packets still lets a handshake through,
  // so until a link has proved itself with more than that, the peer timeout is only paused.
  bool fell_silent = false;
  Time tended_at{};
  Time wake_at = never;
  Timers::node_type spare_timer;  // so that setting one allocates nothing
  std::unique_ptr<Channel> next_ended;
};

template <typename Test>
bool any_port(const Channel& channel, Test test) {
  bool found = false;
  channel.ports.for_each([&](const Port& port) { found |= test(port); });
  return found;
}

template <typename Test>
bool any_other_port(const Port& port, Test test) {
  return any_port(*port.channel, [&](const Port& other) { return &other != &port && test(other); });
}

inline bool carries_payload(const Port& port) noexcept {
  return port.stage == Port::Stage::up && !port.control;
}

inline bool is_healthy(const Port& port) noexcept { return carries_payload(port) && !port.suspect; }

inline bool is_rdma(const Port& port) noexcept { return rail::lanes::is_rdma(port.lane); }

inline bool is_departing(const Channel& channel) noexcept {
  return channel.leaving >= Leaving::removed;
}

// Its far end may be up already.
inline bool is_working_pair(const Port& port) noexcept {
  return rail::lanes::is_pair(port.lane) && port.stage >= Port::Stage::welcomed && !port.suspect;
}

// Payload that went by the primary link, which the channel has or has had.
[[gnu::always_inline]] inline void count_sent(Channel& channel, std::uint64_t bytes) noexcept {
  channel.traffic->sent += bytes;
  channel.bytes_sent += bytes;
}
[[gnu::always_inline]] inline void count_received(Channel& channel, std::uint64_t bytes) noexcept {
  channel.traffic->received += bytes;
  channel.bytes_received += bytes;
}

}  // namespace polyrail::engine
