// A message that arrives meets its receive, or is stored until one is posted.
#pragma once

#include "engine/core/completions.h"
#include "engine/core/confine.h"
#include "engine/tag/heading.h"
#include "engine/tag/receive.h"

namespace polyrail::engine {

// Copies a message into a receive in host memory, which describes it already.
void copy_into(const Op& receive, const std::byte* payload) noexcept;
// Copies a small message into a receive, and completes the receive. The receive must describe the
// message already, and be in no list.
void fill_described(Engine& engine, Op& receive, const std::byte* payload) noexcept;

// Returns whether the receive is one buffer of host memory that takes the whole message.
inline bool is_plain_fit(const Op& receive, std::size_t length) noexcept {
  return !receive.has_extras && length <= receive.capacity;
}

// Copies a small message into a receive that is a plain fit and in no list, and completes the
// receive.
[[gnu::always_inline]] inline void fill_plain(Engine& engine, Op& receive, const Heading& heading,
                                              const std::byte* payload) noexcept {
  std::byte* const buffer = receive.base;
  complete_with(engine, receive,
                {.operation = Operation::receive,
                 .tagged = heading.has(wire::flag::tagged),
                 .has_data = heading.has(wire::flag::has_data),
                 .peer = heading.peer,
                 .context = receive.result.context,
                 .tag = heading.tag,
                 .data = heading.data,
                 .bytes = heading.length,
                 .message_bytes = heading.length,
                 .buffer = buffer});
  // The copy can come last, since nobody sees the completion before the call returns.
  copy_bytes(buffer, payload, heading.length);
}

// Does what fill_plain() does, for a receive of any kind.
[[gnu::always_inline]] inline void fill_receive(Engine& engine, Op& receive, const Heading& heading,
                                                const std::byte* payload) noexcept {
  if (is_plain_fit(receive, heading.length)) [[likely]]
    return fill_plain(engine, receive, heading, payload);
  describe(receive, heading);
  fill_described(engine, receive, payload);
}

// Reads what precedes the payload in the body of an eager frame.
[[gnu::always_inline]] inline Heading read_heading(Peer from, std::uint8_t flags,
                                                   const std::byte* body,
                                                   std::size_t length) noexcept {
  constexpr std::size_t word = sizeof(std::uint64_t);
  const std::size_t head = wire::eager_head_bytes(flags);
  return {.peer = from,
          .flags = flags,
          .tag = load<std::uint64_t>(body),
          .data = (flags & wire::flag::has_data) != 0 ? load<std::uint64_t>(body + word) : 0,
          .send = (flags & wire::flag::confirm) != 0 ? load<std::uint64_t>(body + head - word) : 0,
          .length = length};
}

// Counts a message that has met its receive. With no receive left, further messages are cheaper
// left in the rails.
inline void spend_budget(Engine& engine) noexcept {
  engine.budget = engine.tag.posted.empty() ? 0 : engine.budget - 1;
}

// An application that has completions to take is about to post again, so later messages are cheaper
// left in the rails. The first stored message may be what one that polls will peek for, and
// looking for a second would cost it a cache miss.
inline void note_no_receive(Engine& engine) noexcept {
  if (engine.has_news() || (engine.tag.unexpected.empty() && engine.output_room != 0))
    engine.budget = 0;
}

// The steps of deliver_eager() follow. Each ends by calling the next, with few enough values that
// the compiler keeps them all in registers. Their structs are not const, since GCC would put those
// on the stack. `body` is that of the eager frame, and `length` that of its payload. Each returns
// whether the pass wants more messages.

// Takes any message. If no receive fits, the message is stored.
bool search_and_deliver(Engine& engine, Channel& channel, const std::byte* body, std::size_t length,
                        std::uint8_t flags) noexcept;
// Ends the channel for a body that is shorter than its flags say.
bool refuse_eager(Engine& engine, Channel& channel) noexcept;

// Completes a receive that is a plain fit. A long payload has its own instance, which can make a
// call.
template <std::uint8_t Flags, bool Short>
[[gnu::noinline]] bool fill_matched(Engine& engine, Op& receive, const std::byte* body,
                                    std::size_t length, PeerWord from, std::uint64_t tag) noexcept {
  if (Short && length > short_copy_bytes) [[unlikely]]
    return fill_matched<Flags, false>(engine, receive, body, length, from, tag);
  Heading heading = read_heading(peer_of(from), Flags, body, length);
  heading.tag = tag;  // the peer may have changed the body since it was matched
  fill_plain(engine, receive, heading, body + wire::eager_head_bytes(Flags));
  return engine.budget > 0;
}

// Takes a message that no receive fits.
template <std::uint8_t Flags>
[[gnu::noinline]] bool store_unexpected(Engine& engine, Channel& channel, const std::byte* body,
                                        std::size_t length, std::uint64_t tag) noexcept {
  if (channel.leaving != Leaving::no || !can_keep_short(engine, channel, length)) [[unlikely]]
    return search_and_deliver(engine, channel, body, length, Flags);
  note_no_receive(engine);
  Heading heading = read_heading(channel.peer, Flags, body, length);
  heading.tag = tag;
  Op& message = engine.ops.acquire_spare();
  let_match(engine, message);
  charge_for(engine, channel, length);
  message.make_short_buffer(length);
  enlist(*channel.record, message, heading, &channel, Status::ok, false);
  copy_short(message.base, body + wire::eager_head_bytes(Flags), length);
  return engine.budget > 0;
}

// Takes a message whose receive is among the first `Depth`, and needs only a copy.
template <std::uint8_t Flags, int Depth = 1>
[[gnu::noinline]] bool match_near_front(Engine& engine, Channel& channel, const std::byte* body,
                                        std::size_t length) noexcept {
  Heading heading = read_heading(channel.peer, Flags, body, length);
  Glance found = engine.tag.posted.glance(heading.key(), Depth);
  if (Depth == 1 && found.deeper) [[unlikely]]
    return match_near_front<Flags, PostedReceives::searched>(engine, channel, body, length);
  Op* const receive = found.op;
  if (receive == nullptr && !found.deeper) [[unlikely]]
    return store_unexpected<Flags>(engine, channel, body, length, heading.tag);
  if (receive == nullptr || PostedReceives::is_indexed(*receive) ||
      !is_plain_fit(*receive, length) || channel.leaving != Leaving::no) [[unlikely]]
    return search_and_deliver(engine, channel, body, length, Flags);
  engine.tag.posted.remove(*receive);
  spend_budget(engine);
  free_credit(engine, channel, length);
  return fill_matched<Flags, true>(engine, *receive, body, length, word_of(channel.peer),
                                   heading.tag);
}

// Every eager message arrives through this function. `traffic` belongs to the link that carried it.
[[gnu::always_inline]] inline bool deliver_eager(Engine& engine, Channel& channel,
                                                 std::uint8_t flags, ConstBytes body,
                                                 rail::Traffic& traffic) noexcept {
  const auto deliver = [&](std::uint8_t kind, auto step) __attribute__((always_inline)) {
    const std::size_t head = wire::eager_head_bytes(kind);
    if (body.size() < head) [[unlikely]]
      return refuse_eager(engine, channel);
    const std::size_t length = body.size() - head;
    traffic.received += length;
    channel.bytes_received += length;
    return step(engine, channel, body.data(), length);
  };
  namespace flag = wire::flag;
  const std::uint8_t kind = flags & (flag::tagged_with_data | flag::confirm);
  if (kind == flag::tagged) [[likely]]
    return deliver(kind, match_near_front<flag::tagged>);
  if (kind == flag::tagged_with_data)
    return deliver(kind, match_near_front<flag::tagged_with_data>);
  if (kind == 0) return deliver(kind, match_near_front<0>);
  if (kind == flag::has_data) return deliver(kind, match_near_front<flag::has_data>);
  return deliver(kind, [kind](auto&&... given) { return search_and_deliver(given..., kind); });
}

void on_rts(Engine& engine, Channel& channel, std::uint8_t flags, const wire::Rts& rts,
            const wire::RailKey& key);

// Takes the payload of an RTS that had been sent for want of credit.
void on_payload(Engine& engine, Channel& channel, std::uint64_t send, ConstBytes payload);

}  // namespace polyrail::engine
