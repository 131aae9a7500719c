// The frames that follow the handshake, as they lie on a link. docs/protocol.md gives their
// meaning.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/bytes.h"
#include "wire/address_info.h"

namespace polyrail::wire {

// Limits that a sender must keep and a receiver enforces.
inline constexpr std::size_t max_frame_bytes = std::size_t{128} << 10U;
inline constexpr std::size_t max_chunk_bytes = std::size_t{4} << 20U;
inline constexpr std::size_t chunk_unit = 256;  // chunks start, and all but the last end, on one
inline constexpr std::uint32_t window_frames = 1U << 15U;
inline constexpr std::size_t window_bytes = std::size_t{4} << 20U;
inline constexpr std::uint32_t max_unanswered = 1U << 20U;     // messages that await their FIN
inline constexpr std::uint32_t max_parting_extra = 1U << 16U;  // and further ones, after `parting`
inline constexpr std::size_t max_lanes = 256;
inline constexpr std::size_t max_unconfirmed = 4096;  // chunks and probes on one link
inline constexpr std::size_t max_key_bytes = std::size_t{4} << 20U;

// Credit is counted in units, so that its 32-bit total takes long to wrap.
inline constexpr std::size_t credit_unit = 64;
inline constexpr std::uint32_t max_credit = 1U << 24U;
inline constexpr std::uint32_t max_held = 1U << 30U;  // at a receiver, with overdrafts

// Four units stand for the receiver's record of the message.
constexpr std::uint32_t credit_cost(std::size_t payload) {
  return static_cast<std::uint32_t>(4 + ((payload + credit_unit - 1) / credit_unit));
}

enum class Type : std::uint8_t {
  // The handshake. greeting.h has their bodies.
  hello = 1,
  challenge = 2,
  refusal = 3,
  response = 4,
  welcome = 5,
  // Unnumbered.
  ack = 6,
  goodbye = 7,
  probe = 8,
  chunk_ack = 9,
  qp_request = 10,
  qp_reply = 11,
  lease = 12,
  clock = 13,
  // Numbered: taken exactly once, in order.
  eager = 14,
  rts = 15,
  payload = 16,
  cts = 17,
  share = 18,
  fin = 19,
  cancel = 20,
  link_closed = 21,
  parting = 22,
  restart = 23,
  restarted = 24,
  // Numbered, for GPU memory. gpu.h has their bodies.
  want = 25,
  grant = 26,
  // Numbered, for one-sided transfers. one_sided.h has their bodies.
  more = 27,
  lookup = 28,
  found = 29,
  ask = 30,
  answer = 31,
  finish = 32,
  repeat = 33,
  notification = 34,
  taken = 35,
  invitation = 36,
  // Numbered, for a payload that follows its request unasked.
  push = 37,
  push_end = 38,
  push_dropped = 39,
  // Numbered, for a sender that is blocked.
  overdraft = 40,
};

constexpr bool is_numbered(Type type) { return type >= Type::eager; }

namespace flag {
inline constexpr std::uint8_t tagged = 0x01;
inline constexpr std::uint8_t has_data = 0x02;
inline constexpr std::uint8_t tagged_with_data = tagged | has_data;
inline constexpr std::uint8_t confirm_delivery = 0x04;
inline constexpr std::uint8_t confirm_match = 0x08;
inline constexpr std::uint8_t confirm = confirm_delivery | confirm_match;
inline constexpr std::uint8_t low_priority = 0x10;
inline constexpr std::uint8_t high_priority = 0x20;
inline constexpr std::uint8_t retained = 0x40;  // the sender keeps this frame until it is acked
inline constexpr std::uint8_t ack_now = 0x80;
// In a goodbye: messages have been dropped that took no credit, so none is missing to show that.
inline constexpr std::uint8_t dropped = 0x01;
}  // namespace flag

// An RTS, a request and an invitation have these flags.
constexpr std::uint8_t flags_of(Priority priority) {
  if (priority == Priority::high) return flag::high_priority;
  return priority == Priority::low ? flag::low_priority : 0;
}
constexpr Priority priority_of(std::uint8_t flags) {
  if ((flags & flag::high_priority) != 0) return Priority::high;
  return (flags & flag::low_priority) != 0 ? Priority::low : Priority::normal;
}

// Starts every frame. In the handshake, all but `type` are zero.
struct Header {
  Type type{};
  std::uint8_t flags = 0;
  std::uint16_t reserved = 0;
  std::uint32_t sequence = 0;
  std::uint32_t ack = 0;     // the next sequence number that the sender expects
  std::uint32_t credit = 0;  // all the units that the sender has given back
};

// Gives what precedes a header's sequence number, for code that writes the header in place.
constexpr std::uint32_t header_start(Type type, std::uint8_t flags) {
  return static_cast<std::uint32_t>(type) | (std::uint32_t{flags} << 8U);
}

// Reads a header a field at a time. A copy of the whole would be taken apart with shifts.
[[gnu::always_inline]] inline Header load_header(const std::byte* from) noexcept {
  return {.type = load<Type>(from),
          .flags = load<std::uint8_t>(from + offsetof(Header, flags)),
          .sequence = load<std::uint32_t>(from + offsetof(Header, sequence)),
          .ack = load<std::uint32_t>(from + offsetof(Header, ack)),
          .credit = load<std::uint32_t>(from + offsetof(Header, credit))};
}

// The most that precedes an eager payload: the header, the tag, the data and the send id.
inline constexpr std::size_t max_eager_overhead = sizeof(Header) + (3 * sizeof(std::uint64_t));

namespace rail_key {
inline constexpr std::uint8_t store = 1;  // the key is an offset in the owner's store
inline constexpr std::uint8_t knem = 2;   // the key is a cookie
// GPU memory, by how it is mapped. The key is its identity.
inline constexpr std::uint8_t gpu_handle = 3;
inline constexpr std::uint8_t gpu_descriptors = 4;
inline constexpr std::uint8_t gpu_private = 5;

constexpr bool is_gpu(std::uint64_t kind) { return kind >= gpu_handle && kind <= gpu_private; }
}  // namespace rail_key

// What a rail knows a range of its owner's memory by. One may follow an RTS or a share.
struct RailKey {
  std::uint64_t kind = 0;  // 0: there is none
  std::uint64_t base = 0;  // the range's address
  std::uint64_t length = 0;
  std::uint64_t key = 0;
  std::uint64_t fork_phase = 0;  // its owner's, before it pinned the range

  friend bool operator==(const RailKey&, const RailKey&) = default;

  [[nodiscard]] constexpr bool covers(std::uint64_t address, std::uint64_t bytes) const noexcept {
    return address >= base && bytes <= length && address - base <= length - bytes;
  }
};

// Where the two sides of a direct copy claim its pieces.
struct Ticket {
  std::uint32_t slot = 0;
  std::uint32_t number = 0;  // 0: there is no ticket
};

// Where a peer on the same host may copy a payload from.
struct Offer {
  std::uint64_t address = 0;  // 0: no offer
  Ticket ticket{};
};

struct Rts {
  std::uint64_t tag = 0;
  std::uint64_t data = 0;
  std::uint64_t send = 0;
  std::uint64_t length = 0;
  Offer offer;
};

struct Cts {
  static constexpr Type type = Type::cts;
  std::uint64_t send = 0;
  std::uint64_t receive = 0;
  std::uint64_t from = 0;
  std::uint64_t to = 0;
};

// Where the sender may help to copy its payload to.
struct Destination {
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  std::uint64_t piece_bytes = 0;
};

struct Share {
  static constexpr Type type = Type::share;
  std::uint64_t send = 0;
  Destination destination;
};

enum class Outcome : std::uint64_t {
  received = 0,
  closing = 1,
  cancelled = 2,
  slow_path = 3,
  device_error = 4,
  stored = 5,  // the payload has arrived, and another FIN follows once it is matched
};

struct Fin {
  static constexpr Type type = Type::fin;
  std::uint64_t send = 0;  // 0 stands for an RTS of an earlier channel
  Outcome outcome{};
};

struct Cancel {
  static constexpr Type type = Type::cancel;
  std::uint64_t send = 0;
};

struct Push {
  static constexpr Type type = Type::push;
  std::uint64_t send = 0;
  std::uint64_t length = 0;
};

struct PushEnd {
  static constexpr Type type = Type::push_end;
  std::uint64_t length = 0;  // of what has left
};

struct PushDropped {
  static constexpr Type type = Type::push_dropped;
  std::uint64_t send = 0;
};

struct Overdraft {
  static constexpr Type type = Type::overdraft;
  std::uint32_t until = 0;  // a total of the units that the other side spends on this channel
};

struct LinkClosed {
  static constexpr Type type = Type::link_closed;
  std::uint64_t epoch = 0;
  std::uint64_t resends = 0;  // the sender knows what the link swallowed
};

// Starts a request or a reply. The rest is for the lane's rail; a reply with no more is a refusal.
struct QpRequest {
  std::uint64_t epoch = 0;
  std::uint32_t lane = 0;
  std::uint32_t reserved = 0;
};

// Precedes a run of bulk payload. The rail carries the length.
struct Chunk {
  std::uint64_t receive = 0;
  std::uint64_t offset = 0;

  friend bool operator==(const Chunk&, const Chunk&) = default;
};

// These flags lie in a chunk's offset. A pushed chunk has the sender's id in place of the
// receiver's.
inline constexpr std::uint64_t wants_chunk_ack = 1;
inline constexpr std::uint64_t is_pushed = 2;

constexpr std::uint64_t offset_of(const Chunk& chunk) {
  return chunk.offset & ~(wants_chunk_ack | is_pushed);
}

static_assert(sizeof(Header) == 16 && sizeof(Rts) == 48);

// What precedes the payload in the body of an eager frame with these flags.
constexpr std::size_t eager_head_bytes(std::uint8_t flags) {
  return sizeof(std::uint64_t) * (1U + static_cast<unsigned>((flags & flag::has_data) != 0) +
                                  static_cast<unsigned>((flags & flag::confirm) != 0));
}

}  // namespace polyrail::wire
