// Where messages and receives meet, whichever comes first.
#pragma once

#include "engine/core/completions.h"
#include "engine/tag/unexpected.h"

namespace polyrail::engine {

// A receive puts its message in `buffer`, unless there are `parts`.
struct Target {
  Bytes buffer;
  std::span<const Bytes> parts{};
  std::size_t min_free = 0;  // not 0 for receive_many()
  Unpacker unpack = nullptr;
  device::Use use{};
};

// Fills in what matching needs of a receive. The rest of the completion is written when the receive
// ends.
[[gnu::always_inline]] inline void describe_receive(Op& receive, PeerWord from, Tag tag,
                                                    Bytes buffer,
                                                    const ReceiveOptions& options) noexcept {
  receive.result.operation = Operation::receive;
  receive.result.tagged = tag.tagged();
  assign(receive.result.peer, peer_of(from));
  receive.result.context = options.context;
  receive.result.tag = tag.value();
  receive.base = buffer.data();
  receive.capacity = buffer.size();
  receive.report = report_of(options);
  receive.ignore = tag.tagged() ? options.ignore : 0;
  receive.state = State::posted;
}

// Gives the list of the receives from this source that are indexed, or null if the source is a peer
// with no channel.
[[gnu::always_inline]] inline List<Op, Owned>* owner_for(Engine& engine, PeerWord from) noexcept {
  if (static_cast<std::uint32_t>(from) == any_source) return &engine.tag.undirected;
  Channel* const channel = engine.peers.find_channel(from);
  return channel != nullptr ? &channel->tag.posted : nullptr;
}

// Turns a stored message's op into the receive that takes all of it, and completes that.
// is_kept_short() must hold.
[[gnu::always_inline]] inline void receive_in_place(Engine& engine, Op& message, std::byte* buffer,
                                                    const ReceiveOptions& options) noexcept {
  if (message.state != State::unexpected || message.rts) __builtin_unreachable();
  delist(engine, *message.channel->record, message);
  release_credit(engine, *message.channel, message.capacity);
  message.result.operation = Operation::receive;
  message.result.context = options.context;
  message.result.bytes = message.capacity;
  message.result.buffer = buffer;
  message.report = report_of(options);
  publish(engine, message);
  copy_short(buffer, message.base, message.capacity);
}

// The application's calls follow. Each may leave work for settle().
Request post_receive(Engine& engine, Peer from, Tag tag, const Target& target,
                     const ReceiveOptions& options);
Request receive_claimed(Engine& engine, Claim claim, const Target& target,
                        const ReceiveOptions& options);
// Writes all but the status to `out`, if it finds a message. Copying a Message that has just been
// written would wait for every store before it, and those to a peer's ring take long.
Status peek(Engine& engine, Peer from, Tag tag, const PeekOptions& options, Message& out);
Status discard(Engine& engine, Claim claim) noexcept;

// Ends a receive that is still posted.
void end_posted(Engine& engine, Op& receive, Status status) noexcept;

}  // namespace polyrail::engine
