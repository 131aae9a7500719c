// A message leaves whole in an eager frame if it is small and there is credit. Otherwise it leaves
// as an RTS, and its payload waits here until a receive matches it. A small payload also follows by
// itself once there is credit, or a backlog would cost a round trip for each message.
#pragma once

#include "engine/core/completions.h"
#include "engine/core/engine.h"
#include "engine/stream/transmit.h"

namespace polyrail::engine {

// Posting gives `busy` once this many sends to one peer have not left.
inline constexpr std::size_t max_backlog = wire::max_parting_extra;

struct Label {
  std::uint64_t tag = 0;
  std::uint64_t data = 0;
  std::uint8_t flags = 0;
};

inline Label label_of(Tag tag, const SendOptions& options) noexcept {
  return {.tag = tag.value(),
          .data = options.data,
          .flags = static_cast<std::uint8_t>((tag.tagged() ? wire::flag::tagged : 0) |
                                             (options.has_data ? wire::flag::has_data : 0))};
}

// An obstacle is the reason why a message did not leave at once.
enum class Obstacle : std::uint8_t {
  none,
  no_credit,  // a pass may bring some
  no_room,
  other,
};

// Returns whether a message above the eager limit goes whole all the same, which saves the packet
// of its FIN. In an exchange, the last message is not acknowledged yet.
inline bool may_go_alone(const Channel& channel, const Label& label, std::size_t size) noexcept {
  const StreamChannel& stream = channel.stream;
  return size <= stream.lone_limit && (label.flags & wire::flag::confirm) == 0 &&
         stream.retention.bytes() < 2 * size && channel.tag.awaiting.empty() &&
         stream.send_credit.covers(2 * wire::credit_cost(size));
}

template <Outlet Known = Outlet::any>
[[gnu::always_inline]] inline Obstacle obstacle_to_eager(Channel& channel, const Label& label,
                                                         std::size_t size) noexcept {
  if (Known == Outlet::any && size > channel.stream.eager_limit) [[unlikely]]
    return may_go_alone(channel, label, size) ? Obstacle::none : Obstacle::other;
  const std::uint32_t cost = wire::credit_cost(size);
  if (channel.stream.send_credit.covers(cost)) [[likely]]
    return Obstacle::none;
  // A short message that fails here comes again by way of Outlet::any.
  return Known == Outlet::any && channel.stream.send_credit.overdraft_covers(cost)
             ? Obstacle::none
             : Obstacle::no_credit;
}

// Every eager message leaves through this function. `fill` copies the payload. `id` is sent only if
// the label asks for confirmation.
template <Outlet Known = Outlet::any, typename Fill>
[[gnu::always_inline]] inline Obstacle send_eager(Engine& engine, Channel& channel,
                                                  const Label& label, std::uint64_t id,
                                                  std::size_t size, bool more, Fill fill) {
  if (const Obstacle obstacle = obstacle_to_eager<Known>(channel, label, size);
      obstacle != Obstacle::none) [[unlikely]]
    return obstacle;
  const std::uint32_t cost = wire::credit_cost(size);
  const std::size_t head = wire::eager_head_bytes(label.flags);
  // A reader may be polling the body's first line, so that is written last, and all at once.
  const auto write = [&](std::byte* body) __attribute__((always_inline)) {
    channel.stream.send_credit.spend(cost);
    count_sent(channel, size);
    fill(body + head);
    std::byte* at = store(body, label.tag);
    if ((label.flags & wire::flag::has_data) != 0) at = store(at, label.data);
    if ((label.flags & wire::flag::confirm) != 0) store(at, id);
  };
  if (send_message<Known>(engine, channel, label.flags, head + size, more, write)) [[likely]]
    return Obstacle::none;
  return channel.stream.primary != nullptr ? Obstacle::no_room : Obstacle::other;
}

// Sends a message that needs no op, unless earlier ones wait.
template <Outlet Known>
[[gnu::always_inline]] inline Obstacle send_at_once(Engine& engine, Channel& channel,
                                                    const Label& label, ConstBytes payload,
                                                    bool more) {
  if (channel.tag.backlog_size != 0 || !is_open<Known>(channel)) [[unlikely]]
    return Obstacle::other;
  return send_eager<Known>(engine, channel, label, 0, payload.size(), more,
                           [&](std::byte* at) __attribute__((always_inline)) {
                             copy_front_last(at, payload.data(), payload.size());
                           });
}

// Fills in what the application sees of a send.
[[gnu::always_inline]] inline void describe_send(Op& op, Peer to, const Label& label,
                                                 std::size_t size,
                                                 const SendOptions& options) noexcept {
  assign(op.result, {.operation = Operation::send,
                     .tagged = (label.flags & wire::flag::tagged) != 0,
                     .has_data = (label.flags & wire::flag::has_data) != 0,
                     .peer = to,
                     .context = options.context,
                     .tag = label.tag,
                     .data = (label.flags & wire::flag::has_data) != 0 ? label.data : 0,
                     .bytes = size,
                     .message_bytes = size});
  op.report = report_of(options);
}

// Queues the completion of a send that left at once, and returns its id. The pool must have a spare
// op.
[[gnu::always_inline]] inline std::uint64_t complete_sent(Engine& engine, Peer to,
                                                          const Label& label, std::size_t size,
                                                          const SendOptions& options) {
  if (options.silent || options.silent_at_once) return 0;
  Op& op = engine.ops.acquire_spare();
  describe_send(op, to, label, size, options);
  publish(engine, op);
  return op.id();
}

// Puts a send of any kind in the backlog, from which it leaves with settle() or later.
Request queue_send(Engine& engine, Peer to, Tag tag, std::span<const Bytes> parts,
                   const SendOptions& options, const device::Use& use = {});
// Does what queue_send() does, with a copy of the payload and no completion.
Status queue_inject(Engine& engine, Peer to, Tag tag, ConstBytes payload,
                    const SendOptions& options);

// Has `pack` write a payload where it leaves from, and sends it. Gives busy if it cannot leave now.
Status send_packed(Engine& engine, Peer to, Tag tag, std::size_t most_bytes, Packer pack,
                   const SendOptions& options);

// Sends the first message of the backlog. Returns false if there is none, or if it has to wait.
bool send_from_backlog(Engine& engine, Channel& channel);

// Returns whether the first payload that waits for credit has it now.
inline bool may_send_payload(const Channel& channel) noexcept {
  const Op* const send = channel.tag.unsent_payloads.first();
  return send != nullptr &&
         channel.stream.send_credit.covers_late(wire::credit_cost(send->capacity));
}
// Sends the first payload that waits for credit. Returns false if none can follow its RTS now.
bool send_payload(Engine& engine, Channel& channel);
// Takes a send out of the queue for credit, since its payload goes some other way, or not at all.
void stop_awaiting_credit(Channel& channel, Op& send) noexcept;

// Takes a queued or awaiting send out of its channel and completes it.
void end_send(Engine& engine, Op& op, Status status) noexcept;

void on_fin(Engine& engine, Channel& channel, const wire::Fin& fin);

// Ignores a CTS for a send that has been withdrawn.
void on_cts_for_send(Engine& engine, Channel& channel, const wire::Cts& cts,
                     const wire::RailKey& refused);

// Lets no new message spend credit while earlier payloads wait for it, or while the peer's restarts
// wait for our answer.
inline void review_credit(Channel& channel) noexcept {
  channel.stream.send_credit.reserve(channel.tag.restarts_owed != 0 ||
                                     !channel.tag.unsent_payloads.empty());
}

}  // namespace polyrail::engine
