#include "engine/receiving.h"

#include <algorithm>

#include "engine/completions.h"
#include "engine/dialling.h"
#include "engine/gpu_messages.h"
#include "engine/guard.h"
#include "engine/receive_many.h"
#include "engine/rendezvous.h"
#include "engine/transmit.h"
#include "wire/reader.h"

namespace polyrail::engine {
namespace {

// What is known of a message before its payload.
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

Heading heading_of(const Op& message) {
  return {.peer = message.result.peer,
          .flags = message.flags,
          .tag = message.result.tag,
          .data = message.result.data,
          .send = message.remote_id,
          .length = message.result.message_bytes};
}

void describe(Op& op, const Heading& heading) {
  op.result.tagged = heading.has(wire::flag::tagged);
  op.result.has_data = heading.has(wire::flag::has_data);
  op.result.peer = heading.peer;
  op.result.tag = heading.tag;
  op.result.data = heading.data;
  op.result.message_bytes = heading.length;
  op.result.bytes = std::min(heading.length, op.capacity);
  op.result.buffer = op.base;
  op.remote_id = heading.send;
}

// For a receive that has no message.
void describe_nothing(Op& receive) {
  receive.result.has_data = false;
  receive.result.data = receive.result.bytes = receive.result.message_bytes = 0;
  receive.result.buffer = receive.base;
}

// The receive for a message that has just arrived, now in no list; or null.
Op* take_receive(Engine& engine, const Heading& heading) {
  while (Op* const receive = engine.posted.find(heading.key())) {
    --engine.appetite;
    if (receive->min_free == 0) [[likely]] {
      engine.posted.remove(*receive);
      return receive;
    }
    Op* const part = carve(engine, *receive, heading.length);
    if (part == nullptr || is_used_up(*receive)) end_posted(engine, *receive, Status::ok);
    if (part != nullptr) return part;
  }
  // The application is about to post again. What follows is cheaper left where it is.
  if (engine.has_news()) engine.appetite = 0;
  return nullptr;
}

[[gnu::noinline]] void scatter_into(const Op& receive, const std::byte* payload) noexcept {
  std::size_t left = receive.result.bytes;
  for (const Bytes part : receive.parts) {
    const std::size_t length = std::min(left, part.size());
    copy_bytes(part.data(), payload, length);
    payload += length;
    left -= length;
  }
}

void free_credit(Engine& engine, Channel& channel, std::size_t length) noexcept {
  channel.receive_credit.free(wire::credit_cost(length));
  report_credit(engine, channel);
}

// `prepare` gives the op its payload, or its way to it.
template <typename Prepare>
void keep_unmatched(Engine& engine, Channel& channel, const Heading& heading, Prepare prepare) {
  require(channel.envelopes.size() + channel.unconfirmed <= wire::max_unanswered,
          "it sent more unmatched messages than the limit");
  Op& message = engine.ops.acquire();
  try {
    prepare(message);
  } catch (const std::bad_alloc&) {
    engine.ops.release(message);
    throw;
  }
  message.result.status = Status::ok;
  describe(message, heading);
  message.flags = heading.flags;
  message.state = State::unmatched;
  message.channel = &channel;
  engine.unmatched.add(message);
  channel.record->messages.push(message);
}

[[gnu::noinline]] void keep_eager(Engine& engine, Channel& channel, const Heading& heading,
                                  ConstBytes payload) {
  if (channel.leaving != Leaving::no) {
    free_credit(engine, channel, heading.length);
    if (heading.has(wire::flag::confirm)) {
      notify(engine, channel, wire::Done{.send = heading.send, .outcome = wire::Outcome::closing});
    }
    return;
  }
  keep_unmatched(engine, channel, heading, [&](Op& message) {
    message.keep(payload);
    message.envelope = false;
  });
  channel.receive_credit.hold(wire::credit_cost(heading.length));
  if (heading.has(wire::flag::confirm_match)) {
    ++channel.unconfirmed;
  } else if (heading.has(wire::flag::confirm_delivery)) {
    notify(engine, channel, wire::Done{.send = heading.send});
  }
}

void forget(Engine& engine, Op& message) noexcept {
  if (message.state == State::unmatched) engine.unmatched.remove(message);
  leave<Owned>(message);
  engine.ops.release(message);
}

// Gives a stored message to a receive that is in no list.
void deliver(Engine& engine, Op& message, Op& receive) noexcept {
  describe(receive, heading_of(message));
  if (message.result.status != Status::ok) {
    complete(engine, receive, message.result.status);
  } else if (!message.envelope) {
    fill_receive(engine, receive, message.base);
  } else {
    Channel& channel = *message.channel;
    const wire::Offer offer = message.transfer ? message.transfer->offer : wire::Offer{};
    const wire::RailKey key = message.transfer ? message.transfer->offer_key : wire::RailKey{};
    forget(engine, message);
    guarded(engine, channel, [&] { begin_receive(engine, channel, receive, offer, key); });
    return;
  }
  drop_message(engine, message, wire::Outcome::received);
}

Op& new_receive(Engine& engine, Peer from, Tag tag, const Target& target,
                const ReceiveOptions& options) {
  std::unique_ptr<GpuSide> gpu = side_for(target.use);
  Op& receive = engine.ops.acquire();
  describe_receive(receive, from, tag, target.buffer, options);
  receive.take_gpu(std::move(gpu));
  if (!target.parts.empty()) {
    try {
      receive.set_parts(target.parts);
    } catch (const std::bad_alloc&) {
      engine.ops.release(receive);
      throw;
    }
  }
  describe_nothing(receive);
  if (target.min_free != 0) [[unlikely]]
    make_many(receive, target.min_free);
  return receive;
}

Op* find_unmatched(Engine& engine, const Key& key, std::uint64_t ignore, const PeerRecord* source) {
  return engine.unmatched.find(key, ignore, source != nullptr ? &source->messages : nullptr);
}

// Feeds stored messages to a new receive_many(). Returns whether it wants more.
[[gnu::noinline]] bool feed_many(Engine& engine, Op& many, const PeerRecord* source) noexcept {
  while (Op* const message = find_unmatched(engine, key_of(many), many.ignore, source)) {
    Op* part = nullptr;
    Status status = Status::ok;
    attempt([&] { part = carve(engine, many, message->result.message_bytes); },
            [&](Status failure, const char*) { status = failure; });
    if (part != nullptr) deliver(engine, *message, *part);
    if (part == nullptr || is_used_up(many)) {
      retire(engine, many, status);
      return false;
    }
  }
  if (source == nullptr || source->status == Status::ok) return true;
  retire(engine, many, source->status);
  return false;
}

Op* find_claimed(const Engine& engine, Claim claim) {
  Op* const message = engine.ops.find(static_cast<std::uint64_t>(claim));
  return message != nullptr && message->state == State::claimed ? message : nullptr;
}

// Finds the peer of a directed receive or peek, and starts its link so that its death is seen.
Status find_source(Engine& engine, Peer from, PeerRecord*& source) {
  if (from.index == any_source) return Status::ok;
  source = engine.peers.find(from);
  if (source == nullptr) return Status::unknown_peer;
  if (!source->channel && source->status == Status::ok) [[unlikely]]
    need_channel(engine, *source);
  return Status::ok;
}

}  // namespace

Request post_receive(Engine& engine, Peer from, Tag tag, const Target& target,
                     const ReceiveOptions& options) {
  PeerRecord* source = nullptr;
  if (const Status status = find_source(engine, from, source); status != Status::ok) {
    return {.status = status};
  }
  if (!engine.has_room()) return {.status = Status::busy};
  Op& receive = new_receive(engine, from, tag, target, options);
  const Request request{.id = receive.id(), .status = Status::ok};
  if (Op* const message = find_unmatched(engine, key_of(receive), receive.ignore, source)) {
    if (target.min_free == 0) {
      deliver(engine, *message, receive);
      return request;
    }
    if (!feed_many(engine, receive, source)) return request;
  } else if (source != nullptr && source->status != Status::ok) {
    engine.ops.release(receive);
    return {.status = source->status};
  }
  engine.posted.add(receive, source != nullptr ? source->channel->posted : engine.undirected);
  return request;
}

Request receive_claimed(Engine& engine, Claim claim, const Target& target,
                        const ReceiveOptions& options) {
  Op* const message = find_claimed(engine, claim);
  if (message == nullptr) return {.status = Status::not_found};
  Op& receive = new_receive(engine, any_peer, untagged, target, options);
  const Request request{.id = receive.id(), .status = Status::ok};
  deliver(engine, *message, receive);
  return request;
}

Message peek(Engine& engine, Peer from, Tag tag, const PeekOptions& options) {
  PeerRecord* source = nullptr;
  if (const Status status = find_source(engine, from, source); status != Status::ok) {
    return {.status = status};
  }
  const Key key{.tag = tag.value(), .source = from.index, .tagged = tag.tagged()};
  Op* const message = find_unmatched(engine, key, tag.tagged() ? options.ignore : 0, source);
  if (message == nullptr) {
    const bool failed = source != nullptr && source->status != Status::ok;
    return {.status = failed ? source->status : Status::not_found};
  }
  if (options.claim) {
    engine.unmatched.remove(*message);
    message->state = State::claimed;
  }
  return {.status = Status::ok,
          .has_data = message->result.has_data,
          .peer = message->result.peer,
          .tag = message->result.tag,
          .data = message->result.data,
          .bytes = message->result.message_bytes,
          .claim = options.claim ? Claim{message->id()} : Claim::none};
}

Status discard(Engine& engine, Claim claim) noexcept {
  Op* const message = find_claimed(engine, claim);
  if (message == nullptr) return Status::not_found;
  drop_message(engine, *message, wire::Outcome::received);
  return Status::ok;
}

std::size_t on_eager(Engine& engine, Channel& channel, std::uint8_t flags, ConstBytes body) {
  wire::Reader reader(body);
  Heading heading{.peer = channel.peer, .flags = flags, .tag = reader.read<std::uint64_t>()};
  if (heading.has(wire::flag::has_data)) heading.data = reader.read<std::uint64_t>();
  if (heading.has(wire::flag::confirm)) heading.send = reader.read<std::uint64_t>();
  require(reader.complete(), "it sent a frame that is too short for its type");
  const ConstBytes payload = reader.rest();
  heading.length = payload.size();
  require(channel.receive_credit.covers(wire::credit_cost(heading.length)),
          "it sent more than its credit");
  Op* const receive = channel.leaving == Leaving::no ? take_receive(engine, heading) : nullptr;
  if (receive == nullptr) [[unlikely]] {
    keep_eager(engine, channel, heading, payload);
    return heading.length;
  }
  describe(*receive, heading);
  fill_receive(engine, *receive, payload.data());
  free_credit(engine, channel, heading.length);
  if (heading.has(wire::flag::confirm)) notify(engine, channel, wire::Done{.send = heading.send});
  return heading.length;
}

void on_envelope(Engine& engine, Channel& channel, std::uint8_t flags,
                 const wire::Envelope& envelope, const wire::RailKey& key) {
  if (channel.leaving != Leaving::no) {
    notify(engine, channel, wire::Done{.send = envelope.send, .outcome = wire::Outcome::closing});
    return;
  }
  require(!channel.envelopes.contains(envelope.send), "it sent two envelopes with one id");
  require(envelope.length <= PTRDIFF_MAX, "it sent a message that is longer than the limit");
  const Heading heading{.peer = channel.peer,
                        .flags = flags,
                        .tag = envelope.tag,
                        .data = envelope.data,
                        .send = envelope.send,
                        .length = envelope.length};
  if (Op* const receive = take_receive(engine, heading)) {
    describe(*receive, heading);
    begin_receive(engine, channel, *receive, envelope.offer, key);
    return;
  }
  keep_unmatched(engine, channel, heading, [&](Op& message) {
    message.envelope = true;
    if (envelope.offer.address != 0) {
      message.need_transfer().offer = envelope.offer;
      message.transfer->offer_key = key;
    }
    channel.envelopes.emplace(envelope.send, &message);
  });
}

void fill_receive(Engine& engine, Op& receive, const std::byte* payload) noexcept {
  if (receive.has_extras && (receive.gpu || !receive.parts.empty())) [[unlikely]] {
    if (receive.gpu) return fill_gpu_receive(engine, receive, payload);
    scatter_into(receive, payload);
  } else {
    copy_bytes(receive.base, payload, receive.result.bytes);
  }
  complete(engine, receive, status_when_whole(receive));
}

void end_posted(Engine& engine, Op& receive, Status status) noexcept {
  engine.posted.remove(receive);
  if (receive.min_free != 0) {
    retire(engine, receive, status);
  } else {
    describe_nothing(receive);
    complete(engine, receive, status);
  }
}

void drop_message(Engine& engine, Op& message, wire::Outcome outcome) noexcept {
  Channel* const channel = message.channel;
  const Heading heading = heading_of(message);
  const bool envelope = message.envelope;
  forget(engine, message);
  if (channel == nullptr) return;
  if (envelope) {
    answer_envelope(engine, *channel, heading.send, outcome);
    return;
  }
  channel->receive_credit.unhold(wire::credit_cost(heading.length));
  free_credit(engine, *channel, heading.length);
  if (!heading.has(wire::flag::confirm_match)) return;
  --channel->unconfirmed;
  guarded(engine, *channel,
          [&] { notify(engine, *channel, wire::Done{.send = heading.send, .outcome = outcome}); });
}

}  // namespace polyrail::engine
