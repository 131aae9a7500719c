#include "engine/bulk.h"

#include <algorithm>

#include "engine/asking.h"
#include "engine/cancelling.h"
#include "engine/gpu_messages.h"
#include "engine/guard.h"
#include "engine/job_ending.h"
#include "engine/lending.h"
#include "engine/receipts.h"
#include "engine/rendezvous.h"
#include "engine/sending.h"
#include "engine/serving.h"
#include "engine/staging.h"
#include "engine/stashing.h"
#include "engine/striping.h"
#include "engine/transmit.h"
#include "engine/write_lease.h"

namespace polyrail::engine {
namespace {

// A turn ends after this much payload, with each chunk counted as at least the least.
constexpr std::size_t bytes_per_turn = std::size_t{256} << 10U;
constexpr std::size_t least_counted = 1024;
constexpr std::size_t least_padded = std::size_t{16} << 10U;

// Through a ring, the receiver copies one chunk while the sender copies the next. So even a payload
// that one chunk could hold goes as four, unless another waits behind it.
std::size_t chunk_bytes(const rail::Link& link, const Transfer& transfer) {
  const bool followed = transfer.op->channel->pulled.next(transfer) != nullptr;
  if (link.rings == nullptr || followed) return link.traits.max_chunk;
  return std::min(round_up((transfer.end / 4) + 1, 4096), link.traits.max_chunk);
}

// An ack can be of any length. Striped chunks go without: their links are seldom drained.
void pad_for_chunk(Engine& engine, Channel& channel, rail::Link& link) {
  const std::size_t length = link.padding_for_chunk();
  std::byte* const frame = length != 0 ? link.reserve(length) : nullptr;
  if (frame == nullptr) return;
  std::fill_n(frame, length, std::byte{});
  store_header(frame, channel, wire::Type::ack, 0);
  commit(engine, link, length, true);
}

// Returns the chunk's length, or 0 if the link or the GPU is busy.
std::size_t send_chunk(Engine& engine, rail::Link& link, Transfer& transfer) {
  const Op& send = *transfer.op;
  const std::size_t length =
      ready_for(engine, port_of(link), send, transfer.cursor,
                std::min(transfer.end - transfer.cursor, chunk_bytes(link, transfer)));
  if (length == 0) return 0;
  if (length >= least_padded) pad_for_chunk(engine, *send.channel, link);
  const wire::Chunk chunk{.receive = send.remote_id, .offset = transfer.cursor};
  if (!hand_over(engine, port_of(link), send, chunk, length)) return 0;
  engine.holding = true;
  port_of(link).sent_unconfirmed = true;
  count_chunk_sent(port_of(link), transfer, length);
  return length;
}

int node_of(Engine& engine, const Channel& channel, const Op& op, std::uint64_t offset) {
  bool differ = false;
  channel.ports.for_each(
      [&](const Port& port) { differ |= port.link->node != channel.ports.first()->link->node; });
  if (!differ || op.gpu || !engine.options.node_of) return rail::any_node;
  op.slice(offset, 1, engine.scratch);
  return engine.options.node_of(engine.scratch.front().data());
}

// A receive, a stash, a write that we serve, or a read of our own. Late chunks find nothing.
Op* find_landing(const Engine& engine, const Channel& channel, std::uint64_t id) noexcept {
  Op* const op = engine.ops.find(id);
  if (op == nullptr || op->channel != &channel) return nullptr;
  if (op->gpu && op->gpu->wait == GpuSide::Wait::to_land) return nullptr;
  const bool lands = op->state == State::receiving || op->state == State::serving ||
                     op->state == State::stashing ||
                     (op->state == State::asked && !op->job->landed);
  return lands ? op : nullptr;
}

// A send, or a write of our own.
Op* find_pulled(const Engine& engine, const Channel& channel, std::uint64_t id) {
  if (Op* const send = find_transfer(engine, channel, id, State::awaiting)) {
    require(send->envelope, "it pulled a message that it has already");
    return send;
  }
  Op* const write = find_transfer(engine, channel, id, State::asked);
  if (write == nullptr || write->job->aborted) return nullptr;
  require(write->job->verb == wire::Verb::write && !write->job->travels_inline,
          "it pulled what is no write");
  return write;
}

// The op that the chunk is for, or null.
const Op* check_chunk(Engine& engine, const Port& port, const wire::Chunk& chunk,
                      std::size_t length, rail::Landing& landing) {
  const Op* const receive = find_landing(engine, *port.channel, chunk.receive);
  if (receive == nullptr) return nullptr;
  const std::size_t total = receive->result.bytes;
  require(receive->transfer && receive->transfer->pulled, "it sent a chunk that was not pulled");
  require(length != 0 && chunk.offset < total && length <= total - chunk.offset,
          "it sent a chunk that lies outside its message");
  require(chunk.offset % wire::chunk_unit == 0 &&
              (length % wire::chunk_unit == 0 || chunk.offset + length == total),
          "it sent a misaligned chunk");
  if (receive->state == State::serving && !may_writes_land(engine, *port.channel)) return nullptr;
  landing.owner = receive->id();
  landing.warmth = warmth_of(total);
  return receive;
}

void cover(Engine& engine, const Port& port, Op& receive, std::uint64_t offset, std::size_t length,
           bool direct) {
  Coverage& coverage = receive.transfer->coverage;
  const std::uint64_t fresh = coverage.add(offset, offset + length);
  port.link->traffic->received += fresh;
  port.link->traffic->direct += direct ? fresh : 0;
  port.channel->bytes_received += fresh;
  if (coverage.prefix() != receive.result.bytes) return;
  if (!receive.gpu || !receive.gpu->copies) return end_landed(engine, receive);
  receive.transfer->pulled = false;  // or a lost link would have it pull nothing again
  stop_chunks(engine, *port.channel, receive);
  wait_for(engine, *receive.gpu, GpuSide::Wait::to_land);
}

}  // namespace

void pull(Engine& engine, Channel& channel, Op& receive) {
  Transfer& transfer = *receive.transfer;
  transfer.pulled = true;
  transfer.direct_traffic = nullptr;
  notify(engine, channel,
         wire::Pull{.send = receive.remote_id,
                    .receive = receive.id(),
                    .from = transfer.coverage.prefix(),
                    .to = receive.result.bytes},
         receive.gpu && receive.gpu->declined ? transfer.offer_key : wire::RailKey{});
}

void place_chunk(Engine& engine, Port& port, const wire::Chunk& chunk, std::size_t length,
                 rail::Landing& landing) {
  const Op* const receive = check_chunk(engine, port, chunk, length, landing);
  if (receive == nullptr) return;
  if (!receive->gpu) return receive->slice(chunk.offset, length, landing.parts);
  port.block.reset();
  port.block = land_in_block(engine, *receive, length, landing);
  port.block_for = receive->id();
}

void count_chunk(Engine& engine, Port& port, const wire::Chunk& chunk, std::size_t length) {
  Op* const receive = find_landing(engine, *port.channel, chunk.receive);
  if (receive == nullptr) return;
  if (receive->gpu && !copy_from_block(engine, std::exchange(port.block, nullptr), *receive,
                                       chunk.offset, length)) {
    return;
  }
  cover(engine, port, *receive, chunk.offset, length, false);
}

void place_lent_chunk(Engine& engine, const Port& port, const wire::Chunk& chunk,
                      std::size_t length, rail::Landing& landing) {
  const Op* const receive = check_chunk(engine, port, chunk, length, landing);
  if (receive == nullptr || land_pinned(engine, port, *receive, chunk.offset, length, landing) ||
      is_forbidden(*receive)) {
    return;
  }
  if (!receive->gpu) return receive->slice(chunk.offset, length, landing.parts);
  landing.pins.hold = land_in_block(engine, *receive, length, landing);
}

void count_fetched_chunk(Engine& engine, Port& port, const wire::Chunk& chunk, std::size_t length,
                         const rail::Landing& landing) {
  Op* const receive = find_landing(engine, *port.channel, chunk.receive);
  const bool direct = !landing.pins.keys.empty();
  if (receive == nullptr) return;
  if (receive->gpu && !direct &&
      !copy_from_block(engine, std::static_pointer_cast<const device::Staging>(landing.pins.hold),
                       *receive, chunk.offset, length)) {
    return;
  }
  cover(engine, port, *receive, chunk.offset, length, direct);
}

void end_landed(Engine& engine, Op& receive) {
  if (receive.state == State::serving) {
    end_serving(engine, receive, Status::ok);
  } else if (receive.state == State::asked) {
    end_read(engine, receive);
  } else if (receive.state == State::stashing) {
    end_stash(engine, receive);
  } else {
    end_receive(engine, receive, status_when_whole(receive));
  }
}

void send_range(Engine& engine, Channel& channel, Op& op, std::uint64_t from, std::uint64_t to) {
  require(from < to && to <= op.capacity && from % wire::chunk_unit == 0,
          "it pulled bytes that lie outside the message");
  Transfer& transfer = op.need_transfer();
  transfer.cursor = from;
  transfer.end = to;
  if (channel.striping) transfer.node = node_of(engine, channel, op, from);
  transfer.direct_traffic = nullptr;
  leave<Working>(transfer);
  channel.pulled.push(transfer);
  engine.stir(channel);
}

void on_pull(Engine& engine, Channel& channel, const wire::Pull& request,
             const wire::RailKey& refused) {
  Op* const send = find_pulled(engine, channel, request.send);
  if (send == nullptr) return;  // withdrawn
  if (send->gpu && !end_offer(engine, channel, *send, refused)) return;
  require(!send->job || request.to == send->capacity, "it pulled only a part of a write");
  send->remote_id = request.receive;
  stop_awaiting_credit(channel, *send);
  send_range(engine, channel, *send, request.from, request.to);
}

const Op* find_sender(const Engine& engine, const Channel& channel, const Flight& flight) noexcept {
  const Op* const op = engine.ops.find(flight.op);
  if (op == nullptr || op->channel != &channel) return nullptr;
  const bool sends = op->state == State::awaiting || op->state == State::serving ||
                     (op->state == State::asked && !op->job->aborted);
  return sends ? op : nullptr;
}

void count_chunk_sent(Port& port, Transfer& transfer, std::size_t length) noexcept {
  port.link->traffic->sent += length;
  port.link->traffic->direct += port.lent_last ? length : 0;
  port.channel->bytes_sent += length;
  transfer.any_left = true;
  transfer.cursor += length;
  if (transfer.cursor == transfer.end) {
    transfer.all_left = true;
    leave<Working>(transfer);
  }
}

bool send_chunks(Engine& engine, Channel& channel) {
  if (channel.striping) return stripe_chunks(engine, channel);
  std::size_t sent = 0;
  while (sent < bytes_per_turn && !channel.pulled.empty()) {
    const std::size_t length = send_chunk(engine, *channel.primary, *channel.pulled.first());
    if (length == 0) break;
    sent += std::max(length, least_counted);
  }
  return sent != 0;
}

void fail_transfer(Engine& engine, Op& op, Status failure) noexcept {
  if (op.state == State::receiving) {
    end_receive(engine, op, failure);
  } else if (op.state == State::serving) {
    end_serving(engine, op, failure);
  } else if (op.state == State::stashing) {
    cancel_stash(engine, *op.channel, op.remote_id);  // its message waits for a receive
  } else if (op.state == State::awaiting) {
    Channel& channel = *op.channel;
    if (op.transfer && op.transfer->all_left && op.transfer->pinned) fence_loans(engine, channel);
    if (!channel.ended) withdraw_send(engine, op, failure);
  } else {
    abort_job(engine, op, failure);
  }
}

void stop_chunks(Engine& engine, Channel& channel, const Op& op) noexcept {
  channel.ports.for_each([&](Port& port) {
    port.link->withdraw(op.id());
    if (port.landing && port.landing->receive == op.id()) end_landing(engine, port);
  });
}

void withdraw_from_links(Engine& engine, Channel& channel, const Op& op) noexcept {
  stop_chunks(engine, channel, op);
  if (op.transfer) op.transfer->pinned.reset();
  if (op.gpu) end_staging(channel, op);
}

}  // namespace polyrail::engine
