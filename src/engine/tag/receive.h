// Where messages and receives meet, whichever comes first.
#pragma once

#include "engine/core/engine.h"
#include "engine/stream/transmit.h"

namespace polyrail::engine {

// A receive puts its message in `buffer`, unless there are `parts`.
struct Target {
  Bytes buffer;
  std::span<const Bytes> parts{};
  std::size_t min_free = 0;  // not 0 for receive_many()
  device::Use use{};
};

// Fills in what matching needs of a receive. The rest of the completion is written when the receive
// ends.
[[gnu::always_inline]] inline void describe_receive(Op& receive, PeerWord from, Tag tag,
                                                    Bytes buffer,
                                                    const ReceiveOptions& options) noexcept {
  receive.result.operation = Operation::receive;
  receive.result.tagged = tag.tagged();
  std::memcpy(static_cast<void*>(&receive.result.peer), &from, sizeof from);
  receive.result.context = options.context;
  receive.result.tag = tag.value();
  receive.base = buffer.data();
  receive.capacity = buffer.size();
  receive.report = options.silent ? Report::failure : Report::always;
  receive.ignore = tag.tagged() ? options.ignore : 0;
  receive.state = State::posted;
}

[[gnu::always_inline]] inline void report_credit(Engine& engine, Channel& channel) noexcept {
  if (channel.stream.receive_credit.worth_reporting()) [[unlikely]]
    request_ack(engine, channel);
}

// Gives back the credit of an eager payload of this length, unless its message was dropped.
[[gnu::always_inline]] inline void free_credit(Engine& engine, Channel& channel, std::size_t length,
                                               bool dropped = false) noexcept {
  if (dropped) {
    channel.stream.receive_credit.withhold(wire::credit_cost(length));
    channel.dropped = true;
    return;
  }
  channel.stream.receive_credit.free(wire::credit_cost(length));
  report_credit(engine, channel);
}

// Gives a new receive the earliest stored message that fits, or else posts it.
Request match_or_post(Engine& engine, Op& receive) noexcept;

// Posts the receive if no stored message fits and its peer has a channel, so that nothing has to be
// searched. Otherwise it returns false, and the caller needs match_or_post().
[[gnu::always_inline]] inline bool post_without_search(Engine& engine, Op& receive,
                                                       PeerWord from) noexcept {
  if (engine.tag.unexpected.may_fit(key_of(receive), receive.ignore)) return false;
  List<Op, Owned>* owner = &engine.tag.undirected;
  if (static_cast<std::uint32_t>(from) != any_source) {
    Channel* const channel = engine.peers.find_channel(from);
    if (channel == nullptr) [[unlikely]]
      return false;
    owner = &channel->tag.posted;
  }
  engine.tag.posted.add(receive, *owner);
  return true;
}

// The application's calls follow. Each may leave work for settle().
Request post_receive(Engine& engine, Peer from, Tag tag, const Target& target,
                     const ReceiveOptions& options);
Request receive_claimed(Engine& engine, Claim claim, const Target& target,
                        const ReceiveOptions& options);
Message peek(Engine& engine, Peer from, Tag tag, const PeekOptions& options);
Status discard(Engine& engine, Claim claim) noexcept;

// Ends a receive that is still posted.
void end_posted(Engine& engine, Op& receive, Status status) noexcept;

}  // namespace polyrail::engine
