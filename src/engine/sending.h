// A message's way out: whole in an eager frame if it is small and there is credit, else as an
// envelope, with its payload waiting here until a receive matches it. A small payload also
// follows by itself once there is credit, or a backlog would cost a round trip for each message.
#pragma once

#include "engine/completions.h"
#include "engine/engine.h"
#include "engine/transmit.h"

namespace polyrail::engine {

// Sends to one peer that have not left. Past this, posting gives `busy`.
inline constexpr std::size_t max_backlog = wire::max_parting_extra;

struct Label {
  std::uint64_t tag = 0;
  std::uint64_t data = 0;
  std::uint8_t flags = 0;
};

inline Label label_of(Tag tag, const SendOptions& options) noexcept {
  return {.tag = tag.value(),
          .data = options.has_data ? options.data : 0,
          .flags = static_cast<std::uint8_t>((tag.tagged() ? wire::flag::tagged : 0) |
                                             (options.has_data ? wire::flag::has_data : 0))};
}

// Why a message did not leave at once.
enum class Obstacle : std::uint8_t {
  none,
  no_credit,  // a pass may bring some
  no_room,
  other,
};

// `fill` copies the payload. `id` is sent only if the label asks for confirmation.
template <typename Fill>
Obstacle send_eager(Engine& engine, Channel& channel, const Label& label, std::uint64_t id,
                    std::size_t size, bool more, Fill fill) {
  if (size > channel.eager_limit) return Obstacle::other;
  const std::uint32_t cost = wire::credit_cost(size);
  if (!channel.send_credit.covers(cost)) return Obstacle::no_credit;
  const bool has_data = (label.flags & wire::flag::has_data) != 0;
  const bool confirm = (label.flags & wire::flag::confirm) != 0;
  const std::size_t length =
      sizeof(wire::Header) + (sizeof label.tag * (1U + has_data + confirm)) + size;
  std::byte* const frame = begin_frame(channel, length);
  if (frame == nullptr) return Obstacle::no_room;
  std::byte* at = store(frame + sizeof(wire::Header), label.tag);
  if (has_data) at = store(at, label.data);
  if (confirm) at = store(at, id);
  fill(at);
  channel.send_credit.spend(cost);
  count_sent(channel, size);
  end_frame(engine, channel, {frame, length}, wire::Type::eager, label.flags, more);
  return Obstacle::none;
}

// Needs no op: nothing waits, and the whole message fits.
inline Obstacle send_at_once(Engine& engine, Peer to, Tag tag, ConstBytes payload,
                             const SendOptions& options) {
  Channel* const channel = engine.peers.find_channel(to);
  if (channel == nullptr || channel->primary == nullptr || !channel->backlog.empty()) {
    return Obstacle::other;
  }
  return send_eager(engine, *channel, label_of(tag, options), 0, payload.size(), options.more,
                    [&](std::byte* at) { copy_bytes(at, payload.data(), payload.size()); });
}

// Fills in what the application sees of a send.
[[gnu::always_inline]] inline void describe_send(Op& op, Peer to, Tag tag, std::size_t size,
                                                 const SendOptions& options) noexcept {
  assign(op.result, {.operation = Operation::send,
                     .tagged = tag.tagged(),
                     .has_data = options.has_data,
                     .peer = to,
                     .context = options.context,
                     .tag = tag.value(),
                     .data = options.has_data ? options.data : 0,
                     .bytes = size,
                     .message_bytes = size});
  op.report = options.silent ? Report::failure : Report::always;
}

// For a send that left at once. An op is spare.
[[gnu::always_inline]] inline Request complete_sent(Engine& engine, Peer to, Tag tag,
                                                    std::size_t size, const SendOptions& options) {
  if (options.silent) return {.status = Status::ok};
  Op& op = engine.ops.acquire_spare();
  describe_send(op, to, tag, size, options);
  publish(engine, op);
  return {.id = op.id(), .status = Status::ok};
}

// The general case: the send joins the backlog, and leaves with Engine::settle() or later.
Request queue_send(Engine& engine, Peer to, Tag tag, std::span<const Bytes> parts,
                   const SendOptions& options, const device::Use& use = {});
// As queue_send, with a copy of the payload and no completion.
Status queue_inject(Engine& engine, Peer to, Tag tag, ConstBytes payload,
                    const SendOptions& options);

// False if the backlog is empty, or its first send has to wait.
bool send_from_backlog(Engine& engine, Channel& channel);

// Whether the first payload that waits for credit has it now.
inline bool may_send_payload(const Channel& channel) noexcept {
  const Op* const send = channel.unsent_payloads.first();
  return send != nullptr && channel.send_credit.covers_late(wire::credit_cost(send->capacity));
}
// False if no payload can follow its envelope now.
bool send_payload(Engine& engine, Channel& channel);
// The send's payload goes some other way, or not at all.
void stop_awaiting_credit(Channel& channel, Op& send) noexcept;

// Takes a queued or awaiting send out of its channel and completes it.
void end_send(Engine& engine, Op& op, Status status) noexcept;

void on_done(Engine& engine, Channel& channel, const wire::Done& done);

}  // namespace polyrail::engine
