#include "engine/bulk/push.h"

#include <algorithm>
#include <bit>

#include "engine/bulk/chunks.h"
#include "engine/bulk/riding_fin.h"
#include "engine/bulk/zcopy.h"
#include "engine/core/protocol.h"
#include "engine/stream/control.h"

namespace polyrail::engine {
namespace {

// A push that is dropped has cost a copy, so after each twice as many payloads wait to be pulled.
constexpr std::uint8_t most_skipped = 64;
// Among several links, a longer payload is better shared out.
constexpr std::size_t longest_striped_push = std::size_t{64} << 10U;

std::uint32_t size_bit(const Op& op) noexcept {
  return 1U << std::min<std::size_t>(std::bit_width(op.capacity - 1), 31);
}

// A cancel must not have to wait for a peer that is stopped. With claims it never does. Without
// them, the peer must have sent a frame within the delay of an acknowledgement.
bool stays_cancellable(const Engine& engine, const Channel& channel, const Op& op) noexcept {
  if (!channel.stream.lossless)
    return channel.stream.ack_at != never && channel.stream.ack_at > engine.now;
  return op.transfer && op.transfer->claims;
}

// Returns how much of the payload to push, which may be nothing.
std::size_t plan_push(const Engine& engine, Channel& channel, const Op& op) noexcept {
  PushOut& state = channel.bulk.push_out;
  if ((state.pulled_sizes & size_bit(op)) == 0 || op.gpu ||
      !stays_cancellable(engine, channel, op) || (op.transfer && op.transfer->announced) ||
      !channel.stream.control.empty() || !channel.bulk.pulled.empty()) {
    return 0;
  }
  const std::size_t most = std::min(channel.stream.primary->traits.max_push,
                                    channel.stream.striping ? longest_striped_push : SIZE_MAX);
  // On a network, a payload that leaves in two goes is slower than one that waits for its CTS.
  if (!channel.stream.lossless && op.capacity > most) return 0;
  // Behind earlier payloads, the round trip passes while those are on their way.
  const Op* const last = engine.ops.find(state.last);
  if (last == nullptr || !last->transfer || !last->transfer->pushed) state.unanswered = 0;
  const std::size_t length = std::min(op.capacity, most);
  if (state.unanswered + length > most) return 0;
  if (state.to_skip == 0) return length;
  --state.to_skip;
  return 0;
}

// Pushed bytes count as payload only once the peer has taken them.
void settle_push(Channel& channel, Transfer& transfer, std::uint64_t taken) noexcept {
  const std::uint64_t length = std::exchange(transfer.pushed, std::nullopt).value_or(0);
  if (length == 0) return;
  taken = std::min(taken, length);
  transfer.push_traffic->sent += taken;
  transfer.push_traffic->repeated += length - taken;
  channel.bytes_sent += taken;
  if (taken == length) channel.bulk.push_out.skipped = 0;
}

// The peer has taken none of the pushed chunks, and never will.
void forget_push(Channel& channel, Transfer& transfer) noexcept {
  if (transfer.pushed) transfer.any_left = transfer.all_left = false;
  settle_push(channel, transfer, 0);
}

}  // namespace

[[gnu::noinline]] bool begin_push(Engine& engine, Channel& channel, Op& op) {
  const std::size_t length = plan_push(engine, channel, op);
  if (length == 0) return false;
  Transfer& transfer = engine.ops.need_transfer(op);
  note_reply(engine, channel);
  transfer.announced = true;
  transfer.end = length;
  post_frame(engine, channel, wire::Push{.send = op.id(), .length = length}, true);
  return true;
}

[[gnu::noinline]] void end_push(Engine& engine, Channel& channel, Op& op, bool requested) {
  Transfer& transfer = *op.transfer;
  rail::Link& link = *channel.stream.primary;
  std::uint64_t pushed = 0;
  // The frames before may have moved the channel to another kind of link.
  while (requested && link.traits.max_push != 0 && pushed < transfer.end) {
    const std::size_t length = std::min(transfer.end - pushed, chunk_bytes(link, op.capacity));
    const wire::Chunk chunk{.receive = op.id(), .offset = pushed | wire::is_pushed};
    if (!hand_over(engine, state_of(link), op, chunk, length)) break;
    pushed += length;
  }
  transfer.pushed = pushed;
  transfer.push_traffic = link.traffic;
  transfer.any_left = pushed != 0;
  transfer.all_left = pushed == op.capacity;
  channel.bulk.push_out.last = op.id();
  channel.bulk.push_out.unanswered += static_cast<std::uint32_t>(pushed);
  post_frame(engine, channel, wire::PushEnd{.length = pushed}, true);
  // All of it leaves in one write.
  engine.request_flush();
  if (!engine.in_progress) engine.flush_rails();
}

std::uint64_t note_pulled(Channel& channel, Transfer& transfer, std::uint64_t from) noexcept {
  if (transfer.op->rma || transfer.op->capacity > channel.stream.eager_limit)
    channel.bulk.push_out.pulled_sizes |= size_bit(*transfer.op);
  const std::uint64_t pushed = transfer.pushed.value_or(from);
  settle_push(channel, transfer, from);
  return std::min(from, pushed);
}

void note_copied_directly(Channel& channel, Transfer& transfer) noexcept {
  channel.bulk.push_out.pulled_sizes &= ~size_bit(*transfer.op);
  forget_push(channel, transfer);
}

[[gnu::noinline]] void note_landed(Channel& channel, Transfer& transfer) noexcept {
  settle_push(channel, transfer, UINT64_MAX);
}

void on_push_dropped(const Engine& engine, Channel& channel,
                     const wire::PushDropped& dropped) noexcept {
  PushOut& state = channel.bulk.push_out;
  state.to_skip = state.skipped =
      static_cast<std::uint8_t>(std::clamp<int>(2 * state.skipped, 1, most_skipped));
  const Op* const op = engine.ops.find(dropped.send);
  if (op != nullptr && op->channel == &channel && op->transfer) forget_push(channel, *op->transfer);
}

void on_push(Channel& channel, const wire::Push& push) {
  require(channel.bulk.push_in.send == 0 && push.send != 0 && push.length != 0 &&
              push.length <= wire::max_chunk_bytes,
          "it announced an impossible push");
  channel.bulk.push_in = {.send = push.send, .length = static_cast<std::uint32_t>(push.length)};
}

std::uint64_t take_push(Channel& channel, const Op& receive) noexcept {
  PushIn& push = channel.bulk.push_in;
  if (!is_being_pushed(channel, receive) || push.receive != 0 || push.missed || receive.gpu)
    return 0;
  const Transfer& transfer = *receive.transfer;
  // The sender of a longer message takes it for granted that a CTS comes before the receive ends.
  const bool truncated = !receive.rma && receive.result.bytes < receive.result.message_bytes;
  if (receive.result.bytes < push.length || truncated || transfer.peer_memory ||
      (channel.stream.lossless && !transfer.claims)) {
    return 0;
  }
  push.receive = receive.id();
  return push.length;
}

void on_push_end(Engine& engine, Channel& channel, const wire::PushEnd& end) {
  const PushIn push = std::exchange(channel.bulk.push_in, {});
  require(push.send != 0, "it ended a push that it had not begun");
  if (push.receive == 0) return notify(engine, channel, wire::PushDropped{.send = push.send});
  Op* const receive = find_landing(engine, channel, push.receive);
  if (receive == nullptr) return;
  // A sender that has had a CTS for the rest also sends what its link was too busy to push.
  const bool has_pulled_rest = push.length < receive->result.bytes;
  if (receive->transfer->coverage.prefix() >= (has_pulled_rest ? end.length : push.length)) return;
  if (receive->state == State::keeping) return receive->protocol->fail(engine, *receive, {});
  pull(engine, channel, *receive);
}

}  // namespace polyrail::engine
