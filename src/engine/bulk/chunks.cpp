#include "engine/bulk/chunks.h"

#include <algorithm>

#include "engine/bulk/gpu_waiting.h"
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

// Through a ring, the receiver copies one chunk while the sender copies the next. So even a payload
// that one chunk could hold goes as four, unless another waits behind it.
std::size_t chunk_bytes(const rail::Link& link, const Transfer& transfer) {
  const bool followed = transfer.op->channel->bulk.pulled.next(transfer) != nullptr;
  if (link.rings == nullptr || followed) return link.traits.max_chunk;
  return std::min(round_up((transfer.end / 4) + 1, 4096), link.traits.max_chunk);
}

// Returns the chunk's length, or 0 if the link or the GPU is busy.
std::size_t send_chunk(Engine& engine, rail::Link& link, Transfer& transfer) {
  const Op& send = *transfer.op;
  const std::size_t length =
      ready_for(engine, state_of(link), send, transfer.cursor,
                std::min(transfer.end - transfer.cursor, chunk_bytes(link, transfer)));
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

wire::Chunk without_flag(const wire::Chunk& chunk) noexcept {
  return {.receive = chunk.receive, .offset = chunk.offset & ~wire::wants_chunk_ack};
}

// Finds a receive, a stash, a write that we serve, or a read of our own. Late chunks find nothing.
Op* find_landing(const Engine& engine, const Channel& channel, std::uint64_t id) noexcept {
  Op* const op = engine.ops.find(id);
  if (op == nullptr || op->channel != &channel) return nullptr;
  if (op->gpu && op->gpu->wait == GpuSide::Wait::to_land) return nullptr;
  const bool lands = op->state == State::receiving || op->state == State::serving ||
                     op->state == State::stashing ||
                     (op->state == State::requested && !op->rma->landed);
  return lands ? op : nullptr;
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
  const std::uint64_t fresh = coverage.add(offset, offset + length);
  link_state.link->traffic->received += fresh;
  link_state.link->traffic->direct += direct ? fresh : 0;
  link_state.channel->bytes_received += fresh;
  if (coverage.prefix() != receive.result.bytes) return;
  if (!receive.gpu || !receive.gpu->copies) return receive.protocol->landed(engine, receive);
  receive.transfer->pulled = false;  // or a lost link would have it pull nothing again
  stop_chunks(*link_state.channel, receive);
  wait_for(engine, *receive.gpu, GpuSide::Wait::to_land);
}

}  // namespace

void pull(Engine& engine, Channel& channel, Op& receive) {
  Transfer& transfer = *receive.transfer;
  transfer.pulled = true;
  transfer.direct_traffic = nullptr;
  notify(engine, channel,
         wire::Cts{.send = receive.remote_id,
                   .receive = receive.id(),
                   .from = transfer.coverage.prefix(),
                   .to = receive.result.bytes},
         receive.gpu && receive.gpu->declined ? transfer.offer_key : wire::RailKey{});
}

void place_chunk(Engine& engine, const LinkState& link_state, rail::Landing& landing) {
  const wire::Chunk chunk = without_flag(landing.chunk);
  const std::size_t length = landing.length;
  const Op* const receive = check_chunk(engine, link_state, chunk, length, landing);
  if (receive == nullptr) return;
  if (landing.lent && (land_pinned(engine, link_state, *receive, chunk.offset, length, landing) ||
                       is_forbidden(*receive))) {
    return;
  }
  if (!receive->gpu) return receive->slice(chunk.offset, length, landing.parts);
  landing.pins.hold = land_in_block(engine, *receive, length, landing);
}

void count_chunk(Engine& engine, LinkState& link_state, const rail::Landing& landing) {
  const wire::Chunk chunk = without_flag(landing.chunk);
  if (chunk != landing.chunk) owe_chunk_ack(engine, link_state, chunk);
  Op* const receive = find_landing(engine, *link_state.channel, chunk.receive);
  if (receive == nullptr || landing.is_dropped()) return;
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
  Transfer& transfer = op.need_transfer();
  transfer.cursor = from;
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
  if (channel.stream.striping) return stripe_chunks(engine, channel);
  std::size_t sent = 0;
  while (sent < bytes_per_turn && !channel.bulk.pulled.empty()) {
    const std::size_t length =
        send_chunk(engine, *channel.stream.primary, *channel.bulk.pulled.first());
    if (length == 0) break;
    sent += std::max(length, least_counted);
  }
  return sent != 0;
}

void stop_chunks(Channel& channel, const Op& op) noexcept {
  channel.links.for_each([&](LinkState& link_state) { link_state.link->withdraw(op.id()); });
}

void withdraw_from_links(Channel& channel, const Op& op) noexcept {
  stop_chunks(channel, op);
  if (op.transfer) op.transfer->pinned.reset();
  if (op.gpu) end_staging(channel, op);
}

}  // namespace polyrail::engine
