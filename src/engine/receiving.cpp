#include "engine/receiving.h"

#include <algorithm>

#include "engine/completions.h"
#include "engine/dialling.h"
#include "engine/gaps.h"
#include "engine/gpu_messages.h"
#include "engine/guard.h"
#include "engine/receive_many.h"
#include "engine/rendezvous.h"
#include "engine/transmit.h"
#include "engine/unmatched.h"
#include "wire/reader.h"

namespace polyrail::engine {
namespace {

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

[[gnu::noinline, gnu::flatten]] void keep_eager(Engine& engine, Channel& channel,
                                                const Heading& heading, ConstBytes payload) {
  if (channel.leaving != Leaving::no) {
    free_credit(engine, channel, heading.length, true);
    ++channel.record->dropped;
    if (heading.has(wire::flag::confirm)) {
      notify(engine, channel, wire::Done{.send = heading.send, .outcome = wire::Outcome::closing});
    }
    return;
  }
  keep_unmatched(engine, channel, {.heading = heading, .payload = payload});
  channel.receive_credit.hold(wire::credit_cost(heading.length));
  if (heading.has(wire::flag::confirm_match)) {
    ++channel.unconfirmed;
  } else if (heading.has(wire::flag::confirm_delivery)) {
    notify(engine, channel, wire::Done{.send = heading.send});
  }
}

// Gives a claimed message to a receive that is in no list.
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
    forget_envelope(engine, message);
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

// Feeds stored messages to a new receive_many(). Returns whether it wants more.
[[gnu::noinline]] bool feed_many(Engine& engine, Op& many, PeerRecord* source) noexcept {
  while (const Found found = find_unmatched(engine, key_of(many), many.ignore, source)) {
    Op* part = nullptr;
    Status status = Status::ok;
    const auto feed = [&] {
      part = carve(engine, many, heading_of(engine, found).length);
      if (part != nullptr) deliver(engine, claim_message(engine, found), *part);
    };
    attempt(feed, [&](Status failure, const char*) { status = failure; });
    if (part != nullptr && status != Status::ok) complete(engine, *part, status);
    if (part == nullptr || status != Status::ok || is_used_up(many)) {
      retire(engine, many, status);
      return false;
    }
  }
  if (source == nullptr || source->status == Status::ok) return true;
  retire(engine, many, tell_status(*source));
  return false;
}

Op* find_claimed(const Engine& engine, Claim handle) {
  Op* const message = engine.ops.find(static_cast<std::uint64_t>(handle));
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
  if (const Found found = find_unmatched(engine, key_of(receive), receive.ignore, source)) {
    if (target.min_free == 0) {
      attempt([&] { deliver(engine, claim_message(engine, found), receive); },
              [&](Status status, const char*) { complete(engine, receive, status); });
      return request;
    }
    if (!feed_many(engine, receive, source)) return request;
  } else if (source != nullptr && source->status != Status::ok) {
    engine.ops.release(receive);
    return {.status = tell_status(*source)};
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
  const Found found = find_unmatched(engine, key, tag.tagged() ? options.ignore : 0, source);
  if (!found) {
    const bool failed = source != nullptr && source->status != Status::ok;
    return {.status = failed ? tell_status(*source) : Status::not_found};
  }
  const Heading heading = heading_of(engine, found);
  return {.status = Status::ok,
          .has_data = heading.has(wire::flag::has_data),
          .peer = heading.peer,
          .tag = heading.tag,
          .data = heading.data,
          .bytes = heading.length,
          .claim = options.claim ? Claim{claim_message(engine, found).id()} : Claim::none};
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
  if (channel.leaving != Leaving::no)
    return answer_envelope(engine, channel, envelope.send, wire::Outcome::closing);
  require(!channel.envelopes.contains(envelope.send) && !find_envelope(channel, envelope.send),
          "it sent two envelopes with one id");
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
  keep_unmatched(engine, channel,
                 {.heading = heading, .envelope = true, .offer = envelope.offer, .offer_key = key});
}

// A receive that has matched the envelope meanwhile has pulled the payload, and needs no other.
void on_payload(Engine& engine, Channel& channel, std::uint64_t send, ConstBytes payload) {
  require(channel.receive_credit.covers(wire::credit_cost(payload.size())),
          "it sent more than its credit");
  const Found found = find_envelope(channel, send);
  if (!found) return free_credit(engine, channel, payload.size());
  count_received(channel, payload.size());
  fill_envelope(engine, channel, found, payload, nullptr);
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

}  // namespace polyrail::engine
