// What an RDMA link carries: messages, cut into packets. docs/protocol.md gives their meaning.
#pragma once

#include <cstdint>

#include "wire/address_info.h"
#include "wire/frame.h"

namespace polyrail::wire::packet {

enum class Kind : std::uint8_t {
  rest = 0,  // goes on with the message of the packet before
  frame = 1,
  chunk = 2,    // a Chunk, and its payload
  loan = 3,     // a Chunk, and the extents that hold its payload
  fetched = 4,  // a u32: how many of the oldest loans have ended
  moved = 5,    // a QueuePair
  // These need no credit, and may come between the packets of a message.
  credit = 6,
  close = 7,
  open = 8,    // an Opening
  opened = 9,  // likewise
};

constexpr bool needs_credit(Kind kind) { return kind < Kind::credit; }

// Starts every packet, but for a Route.
struct Head {
  Kind kind{};
  std::uint8_t reserved = 0;
  std::uint16_t taken = 0;   // the packets with credit that the sender has read. Wraps
  std::uint32_t length = 0;  // of the whole message, in its first packet
};

inline constexpr std::uint32_t max_window = 1024;  // packets with credit, not yet taken
inline constexpr std::uint32_t max_loans = 64;     // that have not ended
inline constexpr std::size_t least_bytes = 256;    // that a receive buffer holds

// On EFA. The one that serves a side's reads is its lender.
struct QueuePair {
  std::uint32_t queue = 0;
  std::uint32_t qkey = 0;

  friend bool operator==(const QueuePair&, const QueuePair&) = default;
};

struct Extent {
  std::uint64_t address = 0;
  std::uint32_t length = 0;
  std::uint32_t key = 0;
};

// What one end can take.
struct Capacity {
  std::uint32_t packet_bytes = 0;
  std::uint32_t window = 0;
};

// One end of a verbs link, as a request or a reply tells it.
struct Introduction {
  Gid gid{};
  Capacity capacity;
  std::uint32_t queue = 0;
  std::uint32_t first_packet = 0;  // its sequence number on the queue pair
  std::uint16_t lid = 0;
  std::uint8_t mtu = 0;       // as enum ibv_mtu
  std::uint8_t reads_in = 0;  // that it serves at once
};

// On EFA, comes before every head.
struct Route {
  std::uint64_t connection = 0;  // random, and chosen by the side that dials
  std::uint32_t sequence = 0;    // of the packet, from 0 in each direction
  std::uint32_t reserved = 0;
};

// One end of an EFA link.
struct Opening {
  std::uint64_t target = 0;  // the identity that it is meant for
  Gid gid{};
  std::uint32_t qkey = 0;
  std::uint32_t reads = 0;  // not 0 if it reads and lends
  QueuePair lender;
  Capacity capacity;
};

static_assert(sizeof(Head) == 8 && sizeof(Introduction) == 36 && sizeof(Opening) == 48);

}  // namespace polyrail::wire::packet
