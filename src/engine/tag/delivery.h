// A message that arrives meets its receive, or is stored until one is posted.
#pragma once

#include "engine/core/completions.h"
#include "engine/core/confine.h"
#include "engine/tag/heading.h"
#include "engine/tag/receive.h"

namespace polyrail::engine {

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

// Reads what precedes the payload in the body of an eager frame. The body must be at least
// wire::eager_head_bytes() long.
[[gnu::always_inline]] inline Heading read_heading(Peer from, std::uint8_t flags,
                                                   ConstBytes body) noexcept {
  constexpr std::size_t word = sizeof(std::uint64_t);
  const std::size_t head = wire::eager_head_bytes(flags);
  return {.peer = from,
          .flags = flags,
          .tag = load<std::uint64_t>(body.data()),
          .data = (flags & wire::flag::has_data) != 0 ? load<std::uint64_t>(&body[word]) : 0,
          .send = (flags & wire::flag::confirm) != 0 ? load<std::uint64_t>(&body[head - word]) : 0,
          .length = body.size() - head};
}

[[gnu::always_inline]] inline void count_eager(Channel& channel, rail::Traffic& traffic,
                                               std::size_t length) noexcept {
  traffic.received += length;
  channel.bytes_received += length;
}

// Counts a message that has met its receive. With no receive left, further messages are cheaper
// left in the rails.
inline void spend_budget(Engine& engine) noexcept {
  engine.budget = engine.tag.posted.empty() ? 0 : engine.budget - 1;
}

// Calls `work` with those of the flags that describe a message. The commonest combination is passed
// as a constant, which lets the compiler keep all else in registers.
template <typename Work>
[[gnu::always_inline]] inline auto with_kind(std::uint8_t flags, Work work) {
  namespace flag = wire::flag;
  const std::uint8_t kind = flags & (flag::tagged | flag::has_data | flag::confirm);
  if (kind == flag::tagged) [[likely]]
    return work(flag::tagged);
  return work(kind);
}

// Does the rest of deliver_eager(), for a message whose receive has to be searched for, or needs
// more than a copy. If no receive fits, the message is stored.
void search_and_deliver(Engine& engine, Channel& channel, std::uint8_t flags, ConstBytes body,
                        rail::Traffic& traffic) noexcept;

// Returns whether the message has completed a receive with nothing more than a copy.
[[gnu::always_inline]] inline bool deliver_plain(Engine& engine, Channel& channel,
                                                 std::uint8_t flags, ConstBytes body,
                                                 rail::Traffic& traffic) noexcept {
  if (body.size() < wire::eager_head_bytes(flags) || channel.leaving != Leaving::no) [[unlikely]]
    return false;
  const Heading heading = read_heading(channel.peer, flags, body);
  Op* const receive = engine.tag.posted.find_near_front(heading.key());
  if (receive == nullptr || PostedReceives::is_indexed(*receive) ||
      !is_plain_fit(*receive, heading.length)) [[unlikely]]
    return false;
  count_eager(channel, traffic, heading.length);
  free_credit(engine, channel, heading.length);
  engine.tag.posted.remove(*receive);
  spend_budget(engine);
  fill_plain(engine, *receive, heading, body.last(heading.length).data());
  return true;
}

// Every eager message arrives through this function. `traffic` belongs to the link that carried the
// message.
[[gnu::always_inline]] inline void deliver_eager(Engine& engine, Channel& channel,
                                                 std::uint8_t flags, ConstBytes body,
                                                 rail::Traffic& traffic) noexcept {
  const auto deliver = [&](std::uint8_t kind) __attribute__((always_inline)) {
    return (kind & wire::flag::confirm) == 0 && deliver_plain(engine, channel, kind, body, traffic);
  };
  if (with_kind(flags, deliver)) [[likely]]
    return;
  search_and_deliver(engine, channel, flags, body, traffic);
}

void on_rts(Engine& engine, Channel& channel, std::uint8_t flags, const wire::Rts& rts,
            const wire::RailKey& key);

// Takes the payload of an RTS that had been sent for want of credit.
void on_payload(Engine& engine, Channel& channel, std::uint64_t send, ConstBytes payload);

}  // namespace polyrail::engine
