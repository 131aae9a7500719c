#include "engine/bulk/chunks.h"

#include <algorithm>

#include "engine/bulk/gpu_waiting.h"
#include "engine/bulk/push.h"
#include "engine/bulk/staging.h"
#include "engine/bulk/striping.h"
#include "engine/bulk/zcopy.h"
#include "engine/core/confine.h"
#include "engine/core/protocol.h"
#include "engine/stream/chunk_acks.h"
#include "engine/stream/control.h"
#include "engine/stream/transmit.h"

namespace polyrail::engine {
namespace {

// A turn ends after this much payload, with each chunk counted as at least the least.
constexpr std::size_t bytes_per_turn = std::size_t{256} << 10U;
constexpr std::size_t least_counted = 1024;
// With shorter chunks, a ring loses more in starting each copy than it gains by their overlap.
constexpr std::size_t least_ring_chunk = std::size_t{12} << 10U;

// Returns the chunk's length, or 0 if the link or the GPU is busy.
std::size_t send_chunk(Engine& engine, rail::Link& link, Transfer& transfer) {
  const Op& send = *transfer.op;
  const bool followed = Turns::Queue::after(transfer) != nullptr;
  const std::size_t most = followed ? link.traits.max_chunk : chunk_bytes(link, transfer.end);
  const std::size_t length = ready_for(engine, state_of(link), send, transfer.cursor,
                                       std::min(transfer.end - transfer.cursor, most));
  if (length == 0) return 0;

  const wire::Chunk chunk{.receive = send.remote_id, .offset = transfer.cursor};
  if (!hand_over(engine, state_of(link), send, chunk, length)) return 0;
  engine.request_flush();
  state_of(link).bulk.sent_unconfirmed = true;
  count_chunk_sent(state_of(link), transfer, length);
  return length;
}

int node_of(Engine& engine, const Channel& channel, const Op& op, std::uint64_t offset) {
  bool differ = false;
  channel.links.for_each([&](const LinkState& link_state) {
    differ |= link_state.link->node != channel.links.first()->link->node;
  });
  if (!differ || op.gpu || !engine.options.node_of) return rail::any_node;
  op.slice(offset, 1, engine.scratch);
  return engine.options.node_of(engine.scratch.front().data());
}

// Gives the chunk as it would be if it had been pulled.
wire::Chunk as_pulled(const Channel& channel, const wire::Chunk& chunk) noexcept {
  const bool pushed = (chunk.offset & wire::is_pushed) != 0;
  return {.receive = pushed ? taker_of_push(channel, chunk.receive) : chunk.receive,
          .offset = wire::offset_of(chunk)};
}

// Checks a chunk, and gives the op that it is for, or null.
const Op* check_chunk(Engine& engine, const LinkState& link_state, const wire::Chunk& chunk,
                      std::size_t length, rail::Landing& landing) {
  const Op* const receive = find_landing(engine, *link_state.channel, chunk.receive);
  if (receive == nullptr) return nullptr;
  const std::size_t total = receive->result.bytes;
  require(receive->transfer && receive->transfer->pulled, "it sent a chunk that was not pulled");
  require(length != 0 && chunk.offset < total && length <= total - chunk.offset,
          "it sent a chunk that lies outside its message");
  require(chunk.offset % wire::chunk_unit == 0 &&
              (length % wire::chunk_unit == 0 || chunk.offset + length == total),
          "it sent a misaligned chunk");
  const auto admits = receive->protocol->admits_chunk;
  if (admits != nullptr && !admits(engine, *receive)) return nullptr;
  landing.owner = receive->id();
  landing.cache_hint = cache_hint_of(total);
  return receive;
}

void cover(Engine& engine, const LinkState& link_state, Op& receive, std::uint64_t offset,
           std::size_t length, bool direct) {
  Coverage& coverage = receive.transfer->coverage;
  const std::uint64_t added = coverage.add(offset, offset + length);
  const std::uint64_t fresh =
      receive.state != State::keeping ? added : 0;  // else it counts if taken
  link_state.link->traffic->received += fresh;
  link_state.link->traffic->direct += direct ? fresh : 0;
  link_state.channel->bytes_received += fresh;
  const bool whole = coverage.prefix() == receive.result.bytes;
  if (receive.transfer->claims) receive.transfer->claims->leave(whole);
  if (!whole) return;
  if (!receive.gpu || !receive.gpu->copies) return receive.protocol->landed(engine, receive);
  receive.transfer->pulled = false;  // or a lost link would have it pull nothing again
  stop_chunks(*link_state.channel, receive);
  wait_for(engine, *receive.gpu, GpuSide::Wait::to_land);
}

}  // namespace

std::size_t chunk_bytes(const rail::Link& link, std::uint64_t payload) noexcept {
  if (link.rings == nullptr) return link.traits.max_chunk;
  const std::uint64_t count = std::clamp<std::uint64_t>(payload / least_ring_chunk, 1, 4);
  return std::min(round_up((payload / count) + 1, wire::chunk_unit), link.traits.max_chunk);
}

Op* find_landing(const Engine& engine, const Channel& channel, std::uint64_t id) noexcept {
  Op* const op = engine.ops.find(id);
  if (op == nullptr || op->channel != &channel) return nullptr;
  if (op->gpu && op->gpu->wait == GpuSide::Wait::to_land) return nullptr;
  const bool lands = op->state == State::receiving || op->state == State::serving ||
                     op->state == State::stashing || op->state == State::keeping ||
                     (op->state == State::requested && !op->rma->landed);
  return lands ? op : nullptr;
}

void pull(Engine& engine, Channel& channel, Op& receive) {
  Transfer& transfer = *receive.transfer;
  transfer.pulled = true;
  transfer.direct_traffic = nullptr;
  const std::uint64_t from = std::max(transfer.coverage.prefix(), take_push(channel, receive));
  if (from == receive.result.bytes) return;
  notify(engine, channel,
         wire::Cts{.send = receive.remote_id,
                   .receive = receive.id(),
                   .from = from,
                   .to = receive.result.bytes},
         receive.gpu && receive.gpu->declined ? transfer.offer_key : wire::RailKey{});
}

void place_chunk(Engine& engine, const LinkState& link_state, rail::Landing& landing) {
  const wire::Chunk chunk = as_pulled(*link_state.channel, landing.chunk);
  const std::size_t length = landing.length;
  const Op* const receive = check_chunk(engine, link_state, chunk, length, landing);
  if (receive == nullptr) {
    link_state.channel->bulk.push_in.missed |= (landing.chunk.offset & wire::is_pushed) != 0;
    return;
  }
  if (landing.lent && (land_pinned(engine, link_state, *receive, chunk.offset, length, landing) ||
                       is_forbidden(*receive))) {
    return;
  }
  if (!receive->gpu) return receive->slice(chunk.offset, length, landing.parts);
  landing.pins.hold = land_in_block(engine, *receive, length, landing);
}

void count_chunk(Engine& engine, LinkState& link_state, const rail::Landing& landing) {
  const wire::Chunk chunk = as_pulled(*link_state.channel, landing.chunk);
  if ((landing.chunk.offset & wire::wants_chunk_ack) != 0) owe_chunk_ack(engine, link_state, chunk);
  engine.demanded = true;
  Op* const receive = find_landing(engine, *link_state.channel, chunk.receive);
  if (receive == nullptr || landing.is_dropped() || landing.owner != receive->id()) return;
  const bool direct = !landing.pins.keys.empty();
  if (receive->gpu && !direct &&
      !copy_from_block(engine, std::static_pointer_cast<const device::Staging>(landing.pins.hold),
                       *receive, chunk.offset, landing.length)) {
    return;
  }
  cover(engine, link_state, *receive, chunk.offset, landing.length, direct);
}

void send_range(Engine& engine, Channel& channel, Op& op, std::uint64_t from, std::uint64_t to) {
  require(from < to && to <= op.capacity && from % wire::chunk_unit == 0,
          "it pulled bytes that lie outside the message");
  Transfer& transfer = engine.ops.need_transfer(op);
  transfer.cursor = note_pulled(channel, transfer, from);
  transfer.end = to;
  if (channel.stream.striping) transfer.node = node_of(engine, channel, op, from);
  transfer.direct_traffic = nullptr;
  leave<Working>(transfer);
  channel.bulk.pulled.push(transfer);
  engine.schedule(channel);
}

const Op* find_sender(const Engine& engine, const Channel& channel,
                      const InflightChunk& inflight) noexcept {
  const Op* const op = engine.ops.find(inflight.op);
  if (op == nullptr || op->channel != &channel) return nullptr;
  const bool sends = op->state == State::awaiting || op->state == State::serving ||
                     (op->state == State::requested && !op->rma->aborted);
  return sends ? op : nullptr;
}

void count_chunk_sent(LinkState& link_state, Transfer& transfer, std::size_t length) noexcept {
  link_state.link->traffic->sent += length;
  link_state.link->traffic->direct += link_state.bulk.lent_last ? length : 0;
  link_state.channel->bytes_sent += length;
  transfer.any_left = true;
  transfer.cursor += length;
  if (transfer.cursor == transfer.end) {
    transfer.all_left = true;
    leave<Working>(transfer);
  }
}

bool send_chunks(Engine& engine, Channel& channel) {
  engine.demanded |= !channel.bulk.pulled.empty();
  if (channel.stream.striping) return stripe_chunks(engine, channel);
  std::size_t sent = 0;
  while (sent < bytes_per_turn) {
    Turns::Queue& queue = channel.bulk.pulled.due();
    const std::size_t length =
        queue.empty() ? 0 : send_chunk(engine, *channel.stream.primary, *queue.first());
    if (length == 0) break;
    queue.charge(length);
    sent += std::max(length, least_counted);
  }
  return sent != 0;
}

void stop_chunks(Channel& channel, const Op& op) noexcept {
  channel.links.for_each([&](LinkState& link_state) { link_state.link->withdraw(op.id()); });
}

[[gnu::noinline]] void withdraw_from_links(Channel& channel, const Op& op) noexcept {
  stop_chunks(channel, op);
  if (op.transfer) op.transfer->pinned.reset();
  if (op.gpu) end_staging(channel, op);
}

}  // namespace polyrail::engine
