// The state of the one-sided layer. Only that layer writes it.
#pragma once

#include <polyrail/transfer.h>

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <queue>
#include <set>
#include <unordered_map>
#include <vector>

#include "base/counted.h"
#include "base/list.h"
#include "base/time.h"
#include "engine/core/rma_op.h"
#include "engine/rma/import_table.h"
#include "rail/direct.h"

namespace polyrail::engine {

// An index into MappedPart::length_for: one for each verb, and one for an atomic that fetches.
using MappedUse = std::size_t;
constexpr MappedUse mapped_use(wire::Verb verb, bool fetches) noexcept {
  return static_cast<std::size_t>(verb) + (fetches ? 1 : 0);
}

// One buffer of a region that is mapped here, with all that an operation needs to run at once.
struct MappedPart {
  std::uint64_t start = 0;  // in the region
  std::uint64_t length = 0;
  std::array<std::uint64_t, 4> length_for{};  // 0 for a use that may not touch the buffer directly
  std::byte* base = nullptr;
  Channel* channel = nullptr;
};

// The length of the last copy, and of the last atomic, that select() has left to the target. It
// would do so again until a window opens or closes, and asking it is a tenth of the cost of
// posting.
class RequestedLengths {
 public:
  [[nodiscard]] bool has(wire::Verb verb, const memory::Layout& layout) const noexcept {
    return layout.runs == 1 && has(verb, layout.bytes);
  }
  [[nodiscard]] bool has(wire::Verb verb, std::uint64_t stretch) const noexcept {
    return lengths_[index_of(verb)] == stretch;
  }
  void note(wire::Verb verb, const memory::Layout& layout) noexcept {
    if (layout.runs == 1) lengths_[index_of(verb)] = layout.bytes;
  }

 private:
  static std::size_t index_of(wire::Verb verb) noexcept {
    return verb == wire::Verb::atomic ? 1 : 0;
  }

  std::array<std::uint64_t, 2> lengths_{UINT64_MAX, UINT64_MAX};  // No layout is so long.
};

// A peer's region. Once its window has been asked for, it is in a list of its peer's channel.
struct Import : Hook<Owned> {
  Peer peer;
  wire::RegionName name;
  // An import by id has no descriptor until a lookup has been answered.
  std::shared_ptr<const memory::RegionDescriptor> descriptor;
  std::shared_ptr<const rail::Window> window;  // null if the link has none for the region
  MappedPart part;  // the one that was used last; empty unless there is a window
  RequestedLengths requested;

  bool looking = false;
  std::uint64_t asker = 0;  // for whom the last lookup was made
  Status verdict = Status::ok;

  // What the application has been given pointers into. Unlike the window, it outlasts the channel.
  std::set<std::shared_ptr<const void>> mappings;
};

struct Tally {
  std::array<std::uint64_t, 3> succeeded{};  // by verb
  std::uint64_t failed = 0;
  std::uint64_t notifications = 0;
};

// A failed write dooms the lone and fenced notifications that follow it, up to this serial.
struct Doom {
  std::uint64_t last = 0;
  Status status = Status::ok;
};

// The lease that we grant as an initiator. write_lease.h has the rules.
struct LeaseOut {
  static constexpr Duration least_term = std::chrono::milliseconds(800);

  Duration term = least_term;
  Time lengthened_at{};
  Time renew_at{};
  Time over_at{};        // from then on, the target honours none that we have granted
  Time peer_clock{};     // its latest reading
  Time peer_clock_at{};  // ours, when that arrived
};

// The lease that we hold as a target.
struct LeaseIn {
  Time until{};
  Time next_request_at{};
  std::int64_t echo = 0;
  bool clock_due = false;
  bool dropped_chunks = false;  // so the writes that we serve have to be pulled again
  bool has_ever_dropped = false;
};

// A request that waits for a lease, or the finish of such a request.
struct HeldFrame {
  wire::Type type{};
  std::vector<std::byte> body;
};

struct RmaChannel {
  // This side's state as an initiator.
  List<Op, Owned> pending;   // not started, in order
  List<Op, Owned> underway;  // in the order of their start
  std::size_t unfinished = 0;
  List<Import, Owned> windows;
  std::queue<Counted<Import>, std::list<Counted<Import>>> lookups;
  bool admitted = false;            // to the peer's regions
  std::uint32_t awaited_bytes = 0;  // in the answers to open requests
  std::size_t open_requests = 0;
  std::size_t open_weight = 0;
  std::size_t open_atomics = 0;
  // The weights of the open requests whose operations have ended already, by their ids.
  std::unordered_map<std::uint64_t, std::size_t> orphans;
  std::uint32_t notifications_out = 0;  // that the peer has yet to take
  // The first failure among the operations that each unfinished flush covers, and since the last.
  std::uint64_t flushes = 0;
  std::map<std::uint64_t, Status> failure_before;
  Status first_failure = Status::ok;
  std::size_t summary_notifications = 0;  // unfinished ones that are lone or fenced
  std::map<std::uint64_t, Doom> dooms;    // by the write's serial, until one of those has passed it
  Doom doom;                              // of the ones that have been passed, the furthest
  bool ends_in_flush = false;             // the last operation that was posted is one
  bool stalled = false;   // the target has answered nothing since a bounced op was taken back
  unsigned unhelped = 0;  // invitations in a row that brought no help
  std::uint64_t uninvited_bytes = 0;
  std::uint64_t progress_seen = 0;  // a sum that grows while the target works
  Time progress_at{};

  // This side's state as a target.
  List<Op, Owned> serving;
  std::unordered_map<std::uint64_t, Op*> served;  // the same, by the peer's id
  std::size_t served_weight = 0;
  std::queue<HeldFrame, std::list<HeldFrame>> held;
  std::size_t held_bytes = 0;
  List<Op, Owned> assisting;
  std::size_t assist_weight = 0;
  std::uint32_t notifications_in = 0;     // that the peer has not been told are taken
  std::uint32_t notifications_taken = 0;  // of those

  std::vector<std::byte> long_body;  // its start, while the rest is on its way
  Tally tally;
  LeaseOut lease_out;
  LeaseIn lease_in;
};

struct RmaEngine {
  ImportTable imports;
  std::vector<rail::Stretch> stretches{};  // scratch
  List<RmaOp, Leasing> leasing{};
  Time lease_check_at = never;
  std::uint64_t revocations_seen = 0;
  Status unflushed_failure = Status::ok;  // of a channel that has ended since the last flush of all
  bool holds_notifications = false;
};

}  // namespace polyrail::engine
