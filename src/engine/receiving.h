// Where messages and receives meet, whichever comes first.
#pragma once

#include "engine/engine.h"

namespace polyrail::engine {

// Where a receive puts its message: `buffer`, unless there are `parts`.
struct Target {
  Bytes buffer;
  std::span<const Bytes> parts{};
  std::size_t min_free = 0;  // not 0: many messages
  device::Use use{};
};

// Fills in what matching needs of a receive. The rest of its completion waits for its end.
[[gnu::always_inline]] inline void describe_receive(Op& receive, Peer from, Tag tag, Bytes buffer,
                                                    const ReceiveOptions& options) noexcept {
  receive.result.operation = Operation::receive;
  receive.result.tagged = tag.tagged();
  receive.result.peer = from;
  receive.result.context = options.context;
  receive.result.tag = tag.value();
  receive.base = buffer.data();
  receive.capacity = buffer.size();
  receive.report = options.silent ? Report::failure : Report::always;
  receive.ignore = tag.tagged() ? options.ignore : 0;
  receive.state = State::posted;
}

inline void report_credit(Engine& engine, Channel& channel) noexcept {
  if (channel.receive_credit.worth_reporting()) [[unlikely]] {
    channel.ack_due = true;
    engine.stir(channel);
  }
}

// Gives back the credit of an eager payload of this length, unless its message was dropped.
inline void free_credit(Engine& engine, Channel& channel, std::size_t length,
                        bool dropped = false) noexcept {
  if (dropped) {
    channel.receive_credit.withhold(wire::credit_cost(length));
    channel.dropped = true;
    return;
  }
  channel.receive_credit.free(wire::credit_cost(length));
  report_credit(engine, channel);
}

// The application's calls. Each may leave work for Engine::settle().
Request post_receive(Engine& engine, Peer from, Tag tag, const Target& target,
                     const ReceiveOptions& options);
Request receive_claimed(Engine& engine, Claim claim, const Target& target,
                        const ReceiveOptions& options);
Message peek(Engine& engine, Peer from, Tag tag, const PeekOptions& options);
Status discard(Engine& engine, Claim claim) noexcept;

// Returns the payload's length.
std::size_t on_eager(Engine& engine, Channel& channel, std::uint8_t flags, ConstBytes body);
void on_envelope(Engine& engine, Channel& channel, std::uint8_t flags,
                 const wire::Envelope& envelope, const wire::RailKey& key);

// Takes the payload of an envelope that had been sent for want of credit.
void on_payload(Engine& engine, Channel& channel, std::uint64_t send, ConstBytes payload);

// Copies a small message into a receive that describes it and is in no list, and completes that.
void fill_receive(Engine& engine, Op& receive, const std::byte* payload) noexcept;
// Ends a receive that is still posted.
void end_posted(Engine& engine, Op& receive, Status status) noexcept;

}  // namespace polyrail::engine
