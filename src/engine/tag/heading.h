// What is known of a message apart from its payload, and of one that no receive has matched yet.
#pragma once

#include "engine/tag/key.h"
#include "wire/frame.h"

namespace polyrail::engine {

struct Heading {
  Peer peer;
  std::uint8_t flags = 0;
  std::uint64_t tag = 0;
  std::uint64_t data = 0;
  std::uint64_t send = 0;
  std::size_t length = 0;

  [[nodiscard]] bool has(std::uint8_t flag) const { return (flags & flag) != 0; }
  [[nodiscard]] Key key() const {
    return {.tag = tag, .source = peer.index, .tagged = has(wire::flag::tagged)};
  }
};

inline Heading heading_of(const Op& message) {
  return {.peer = message.result.peer,
          .flags = message.flags,
          .tag = message.result.tag,
          .data = message.result.data,
          .send = message.remote_id,
          .length = message.result.message_bytes};
}

inline void describe(Op& op, const Heading& heading) {
  op.result.tagged = heading.has(wire::flag::tagged);
  op.result.has_data = heading.has(wire::flag::has_data);
  assign(op.result.peer, heading.peer);
  op.result.tag = heading.tag;
  op.result.data = heading.data;
  op.result.message_bytes = heading.length;
  op.result.bytes = std::min(heading.length, op.capacity);
  op.result.buffer = op.base;
  op.remote_id = heading.send;
}

// Describes an unexpected message on its way into storage, or out of it.
struct Unexpected {
  Heading heading;
  bool rts = false;            // its payload is at the sender
  bool stashed = false;        // its payload was fetched for a sender that closed, with no credit
  bool orphan = false;         // its channel has ended
  Status status = Status::ok;  // why the payload of an orphaned RTS will never come
  wire::Offer offer{};
  wire::RailKey offer_key{};
  ConstBytes payload{};
};

}  // namespace polyrail::engine
