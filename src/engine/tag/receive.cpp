#include "engine/tag/receive.h"

#include "engine/core/completions.h"
#include "engine/core/confine.h"
#include "engine/stream/gaps.h"
#include "engine/tag/delivery.h"
#include "engine/tag/receive_many.h"
#include "engine/tag/rendezvous.h"
#include "engine/tag/unexpected.h"

namespace polyrail::engine {
namespace {

// Fills in the completion of a receive that has no message.
void describe_nothing(Op& receive) {
  receive.result.has_data = false;
  receive.result.data = receive.result.bytes = receive.result.message_bytes = 0;
  receive.result.buffer = receive.base;
}

// Gives a claimed message whose payload is at its sender, or will never come, to a receive.
[[gnu::noinline]] void deliver_rts(Engine& engine, Op& message, Op& receive) noexcept {
  describe(receive, heading_of(message));
  if (message.result.status != Status::ok) {
    complete(engine, receive, message.result.status);
    return drop_message(engine, message, wire::Outcome::received);
  }
  Channel& channel = *message.channel;
  const wire::Offer offer = message.transfer ? message.transfer->offer : wire::Offer{};
  const wire::RailKey key = message.transfer ? message.transfer->offer_key : wire::RailKey{};
  const std::uint8_t flags = message.flags;
  forget_message(engine, message);
  confined(engine, channel, [&] { begin_receive(engine, channel, receive, flags, offer, key); });
}

// Gives a claimed message to a receive that is in no list.
[[gnu::always_inline]] inline void deliver(Engine& engine, Op& message, Op& receive) noexcept {
  if (message.rts) return deliver_rts(engine, message, receive);
  fill_receive(engine, receive, heading_of(message), message.base);
  drop_message(engine, message, wire::Outcome::received);
}

Op& new_receive(Engine& engine, Peer from, Tag tag, const Target& target,
                const ReceiveOptions& options) {
  std::unique_ptr<GpuSide> gpu = side_for(target.use);
  Op& receive = engine.ops.acquire();
  describe_receive(receive, word_of(from), tag, target.buffer, options);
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
  if (target.unpack != nullptr) [[unlikely]] {
    receive.unpack = target.unpack;
    receive.has_extras = true;
  }
  if (target.min_free != 0) [[unlikely]]
    make_many(receive, target.min_free);
  return receive;
}

// Feeds stored messages to a new receive_many(). Returns whether its buffer can take more.
[[gnu::noinline]] bool feed_many(Engine& engine, Op& many, PeerRecord* source) noexcept {
  while (const Found found = find_unexpected(engine, key_of(many), many.ignore, source)) {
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
  if (const Channel* const channel = engine.peers.find_channel(from)) [[likely]] {
    source = channel->record;
    return Status::ok;
  }
  source = engine.peers.find(from);
  if (source == nullptr) return Status::unknown_peer;
  if (source->status == Status::ok) need_channel(engine, *source);
  return Status::ok;
}

// Gives a new receive the earliest stored message that fits, or else posts it.
[[gnu::noinline, gnu::flatten]] Request match_or_post(Engine& engine, Op& receive) noexcept {
  const Request request{.id = receive.id(), .status = Status::ok};
  Status refusal = Status::ok;
  const auto work = [&] {
    PeerRecord* source = nullptr;
    refusal = find_source(engine, receive.result.peer, source);
    if (refusal != Status::ok) return;
    if (const Found found = find_unexpected(engine, key_of(receive), receive.ignore, source)) {
      if (receive.min_free == 0) return deliver(engine, claim_message(engine, found), receive);
      if (!feed_many(engine, receive, source)) return;
    } else if (source != nullptr && source->status != Status::ok) {
      refusal = tell_status(*source);
      return;
    }
    engine.tag.posted.add(receive,
                          source != nullptr ? source->channel->tag.posted : engine.tag.undirected);
  };
  attempt(work, [&](Status failure, const char*) { refusal = failure; });
  if (refusal == Status::ok) [[likely]]
    return request;
  engine.ops.release(receive);
  return {.status = refusal};
}

}  // namespace

Request post_receive(Engine& engine, Peer from, Tag tag, const Target& target,
                     const ReceiveOptions& options) {
  if (!engine.reserve_op()) return {.status = Status::busy};
  return match_or_post(engine, new_receive(engine, from, tag, target, options));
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

Status peek(Engine& engine, Peer from, Tag tag, const PeekOptions& options, Message& out) {
  PeerRecord* source = nullptr;
  if (const Status status = find_source(engine, from, source); status != Status::ok) return status;
  Key key{.tag = tag.value(), .source = from.index, .tagged = tag.tagged()};
  Found found = find_unexpected(engine, key, tag.tagged() ? options.ignore : 0, source);
  if (!found) {
    const bool failed = source != nullptr && source->status != Status::ok;
    return failed ? tell_status(*source) : Status::not_found;
  }
  Heading heading = heading_of(engine, found);
  if (options.claim) out.claim = Claim{claim_message(engine, found).id()};
  out.has_data = heading.has(wire::flag::has_data);
  out.peer = heading.peer;
  out.tag = heading.tag;
  out.data = heading.data;
  out.bytes = heading.length;
  return Status::ok;
}

Status discard(Engine& engine, Claim claim) noexcept {
  Op* const message = find_claimed(engine, claim);
  if (message == nullptr) return Status::not_found;
  drop_message(engine, *message, wire::Outcome::received);
  return Status::ok;
}

void end_posted(Engine& engine, Op& receive, Status status) noexcept {
  engine.tag.posted.remove(receive);
  if (receive.min_free != 0) {
    retire(engine, receive, status);
  } else {
    describe_nothing(receive);
    complete(engine, receive, status);
  }
}

}  // namespace polyrail::engine
