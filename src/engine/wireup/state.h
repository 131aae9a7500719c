// The state of the wire-up layer. Only that layer writes it.
#pragma once

#include <string>
#include <vector>

#include "engine/core/roles.h"
#include "rail/rail.h"
#include "wire/greeting.h"

namespace polyrail::engine {

struct WireupLink {
  std::uint64_t epoch = 0;
  Time deadline = never;  // of a stranger, an opening link, or an introduced one that is not up
  std::uint64_t requested_by = 0;  // the incarnation of the channel that asked for this stranger

  // These belong to the link's handshake.
  bool challenged = false;  // the challenge has been sent or taken, and there is a key
  bool doubted = false;     // the rail has been asked who holds the far end
  wire::Nonce nonce{};      // of our hello
  wire::LinkKey key{};

  // These belong to a link that is up.
  Time since{};           // when it came up, or last became suspect or trusted
  Duration round_trip{};  // of late, queues included
};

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
  // These belong to an introduced lane.
  bool hesitated = false;
  bool unreachable = false;  // its last link or dial failed, and not for want of the peer's engine
};

// A route that has worked, on which our dials are now refused.
struct Refusal {
  std::uint64_t route = 0;
  Time first{};
  Time last{};
};

// A request or a reply that has yet to leave.
struct PendingQpRequest {
  wire::Type type{};
  std::uint32_t lane = 0;
  std::vector<std::byte> body;
};

struct WireupChannel {
  wire::AddressInfo address;           // the peer's
  std::string detour;                  // why a quicker rail is not in use, if one failed
  std::uint64_t peer_incarnation = 0;  // 0 until a handshake tells
  std::uint64_t epoch = 0;             // the highest seen
  List<LinkState, Owned> dial_backs;
  std::vector<LaneState> lanes;
  std::vector<PendingQpRequest> qp_requests;
  bool was_up = false;
  bool pairs_links = false;  // this side dials the pairs
  bool knows_sole_ways = false;

  std::vector<std::uint64_t> open_routes;  // those on which a dial of ours has been accepted
  std::vector<Refusal> refusals;
  std::uint32_t frames_heard = 0;  // received and acknowledged ones, at the last health check
  Time heard_at{};                 // when the peer last showed that it lives

  std::uint64_t traffic_seen = 0;
  Time alert_until{};
  Time warn_from{};
  Time checked_at{};
  bool reachable = false;  // at the last health check
  Duration out_of_reach{};
  // The last healthy link stopped acknowledging. A path that drops only large packets still lets a
  // handshake through, so until a link has carried more than that, the peer timeout is only paused.
  bool fell_silent = false;
};

struct WireupEngine {
  List<LinkState, Owned> strangers;  // oldest first
  std::size_t stranger_count = 0;
  std::uint64_t nonces = 0;
  bool met_other_version = false;
};

}  // namespace polyrail::engine
