#include "engine/rma/request.h"

#include "engine/bulk/chunks.h"
#include "engine/bulk/copying.h"
#include "engine/bulk/push.h"
#include "engine/rma/bounce.h"
#include "engine/rma/completion.h"
#include "engine/rma/notifications.h"
#include "engine/rma/write_lease.h"
#include "engine/stream/control.h"

namespace polyrail::engine {
namespace {

using wire::Verb;

constexpr std::size_t most_awaited_bytes = std::size_t{160} << 10U;

// Claims let a write be pushed through a ring, which helps only one that is alone. They cannot
// guard GPU memory, where bytes land a while after their chunk.
bool wants_claims(const Channel& channel, const Op& op) noexcept {
  const RmaOp& rma = *op.rma;
  const Import& import = *rma.import;
  const rail::Link* const link = channel.stream.primary;
  return rma.verb == Verb::write && !op.gpu && channel.rma.open_requests == 0 &&
         import.name.generation != 0 && import.descriptor && !import.descriptor->on_gpu &&
         link != nullptr && link->neighbour && link->neighbour->has_slots_to_spare();
}

wire::RmaHeader head_for(const Op& op) noexcept {
  const RmaOp& rma = *op.rma;
  wire::RegionName name = rma.import->name;
  if (rma.generation != 0) name.generation = rma.generation;
  wire::RmaHeader head =
      head_of(op.id(), name, rma.verb, rma.arithmetic, op.priority,
              rma.travels_inline && (rma.verb != Verb::atomic || rma.here.bytes != 0));
  head.notification = rma.notification.value_or(0);
  if (rma.notification && rma.verb != Verb::read) head.flags |= wire::request_flag::notify;
  if (is_under_claims(op)) head.flags |= wire::request_flag::ticket;
  return head;
}

void close_request(Engine& engine, Channel& channel, std::size_t weight) noexcept {
  channel.rma.stalled = false;
  --channel.rma.open_requests;
  channel.rma.open_weight -= weight;
  if (!channel.rma.pending.empty()) engine.schedule(channel);
}

[[gnu::noinline]] void answer_orphan(Engine& engine, Channel& channel, std::uint64_t request) {
  const auto orphan = channel.rma.orphans.extract(request);
  require(!orphan.empty(), "it answered a request that was not made");
  close_request(engine, channel, orphan.mapped());
}

// Only we know whether a read has succeeded, so its notification does not ride in the request.
void hand_over_notification(Engine& engine, Op& op) {
  RmaOp& rma = *op.rma;
  if (rma.notification && rma.verb == Verb::read) {
    post_frame(engine, *op.channel,
               notification_of(*rma.notification, rma.import->name.id, rma.there.bytes));
  }
  rma.holds_notification = false;
}

// A target's word alone never completes a transfer whose chunks have not all moved.
void take_success(Engine& engine, Channel& channel, Op& op, ConstBytes payload) {
  RmaOp& rma = *op.rma;
  require(payload.size() == rma.awaited_bytes &&
              (rma.travels_inline || rma.landed || op.transfer->all_left),
          "its answer does not fit the request");
  if (!payload.empty()) memory::scatter_to(rma.here, rma.space, payload.data());
  count_received(channel, payload.size());
  if (op.transfer) note_landed(channel, *op.transfer);
  hand_over_notification(engine, op);
}

}  // namespace

bool travels_inline(const Channel& channel, Verb verb, std::uint64_t bytes,
                    std::size_t layout_bytes) noexcept {
  const std::size_t others = verb == Verb::write ? sizeof(wire::RmaHeader) + layout_bytes : 0;
  return verb == Verb::atomic || bytes == 0 ||
         others + bytes <= std::min(longest_body(channel), wire::max_inline_reply);
}

RequestShape shape_of_request(const Channel& channel, const RmaOp& rma) noexcept {
  const std::size_t layout_bytes = rma.there.encoded_bytes();
  // No pass may wait for a GPU's copy, and a bounce must be free to be taken back.
  const bool is_inline = (!rma.op->gpu || rma.there.bytes == 0) && !rma.bounces &&
                         travels_inline(channel, rma.verb, rma.there.bytes, layout_bytes);
  // A target that has no lease holds the whole request, so what rides in that weighs too.
  return {.is_inline = is_inline,
          .layout_bytes = layout_bytes,
          .weight = weight_of(rma.there, rma.operands.size() + (is_inline ? rma.here.bytes : 0)),
          .sent_bytes =
              rma.operands.size() + (is_inline && rma.verb == Verb::write ? rma.here.bytes : 0),
          .reply_bytes = is_inline && rma.verb != Verb::write ? rma.here.bytes : 0};
}

// With one request at a time in the control queue, a link that is busy pushes back.
bool may_request(const Channel& channel, const RequestShape& shape) noexcept {
  const RmaChannel& state = channel.rma;
  // A payload or a reply that finds no room in its ring has to be copied aside.
  if (rail::Rings* const rings = channel.stream.rings;
      rings != nullptr && shape.sent_bytes > max_atomic_bytes &&
      rings->reserve(sizeof(wire::Header) + sizeof(wire::RmaHeader) + shape.layout_bytes +
                     shape.sent_bytes) == nullptr)
    return false;
  if (channel.stream.lossless && state.awaited_bytes >= most_awaited_bytes &&
      shape.reply_bytes != 0)
    return false;
  return channel.stream.control.empty() && state.open_requests < wire::max_open_requests &&
         state.open_weight + shape.weight <= wire::max_open_weight;
}

void open_request(Engine& engine, Channel& channel, RmaOp& rma, const RequestShape& shape) {
  RmaChannel& state = channel.rma;
  rma.weight = shape.weight;
  rma.awaited_bytes = static_cast<std::uint32_t>(shape.reply_bytes);
  state.awaited_bytes += rma.awaited_bytes;
  ++state.open_requests;
  state.open_weight += rma.weight;
  if (rma.verb == Verb::atomic) ++state.open_atomics;
  count_sent(channel, shape.sent_bytes);
  renew_lease(engine, channel);
}

void send_request(Engine& engine, Channel& channel, Op& op, const RequestShape& shape) {
  RmaOp& rma = *op.rma;
  rma.travels_inline = true;  // it has no transfer yet, should making one fail
  if (!shape.is_inline) {
    engine.ops.need_transfer(op).pulled = rma.verb == Verb::read;
    if (!rma.bounces && wants_claims(channel, op)) op.transfer->claims = make_claims(channel);
    op.capacity = rma.there.bytes;
    rma.travels_inline = false;
  }
  const std::size_t payload = shape.sent_bytes - rma.operands.size();
  open_request(engine, channel, rma, shape);
  const std::size_t ticket = is_under_claims(op) ? sizeof(wire::Ticket) : 0;
  const bool pushes = rma.verb == Verb::write && !shape.is_inline &&
                      sizeof(wire::RmaHeader) + shape.layout_bytes <= longest_body(channel) &&
                      begin_push(engine, channel, op);
  post_frame(engine, channel, head_for(op),
             shape.layout_bytes + rma.operands.size() + payload + ticket, [&](std::byte* to) {
               to = rma.there.encode(to);
               if (!rma.operands.empty()) to = gather(to, {&rma.operands, 1});
               if (ticket != 0) store(to, op.transfer->claims->ticket());
               if (payload != 0) memory::gather_from(rma.here, rma.space, to);
             });
  if (pushes) end_push(engine, channel, op, true);
}

[[gnu::noinline, gnu::flatten]] void on_answer(Engine& engine, Channel& channel, ConstBytes body) {
  const auto answer = read_body<wire::Answer>(body);
  Status status = wire::status_of(answer.verdict);
  Op* const op = find_transfer(engine, channel, answer.request, State::requested);
  if (op == nullptr) return answer_orphan(engine, channel, answer.request);
  RmaOp& rma = *op->rma;
  if (status == Status::ok) take_success(engine, channel, *op, body.subspan(sizeof answer));
  if (status == Status::cancelled && rma.aborted) status = op->transfer->outcome;
  if (!rma.travels_inline) withdraw_from_links(channel, *op);
  if (rma.verb == Verb::atomic) --channel.rma.open_atomics;
  close_request(engine, channel, rma.weight);
  // The regions of a target that is closing are still within reach.
  if (status == Status::peer_closed && rma.bounces && !rma.aborted)
    return copy_instead(engine, channel, *op);
  rma.is_reusable = rma.is_short && !rma.aborted;
  end_rma(engine, *op, status);
}

// A target that counts has to have done so by the time that the read completes.
void end_read(Engine& engine, Op& op) {
  Channel& channel = *op.channel;
  op.rma->landed = true;
  op.transfer->pulled = false;
  withdraw_from_links(channel, op);
  post_frame(engine, channel, wire::Finish{.request = op.id()});
  const memory::RegionDescriptor* const descriptor = op.rma->import->descriptor.get();
  if (!op.rma->bounces && (op.rma->import->name.generation == 0 || descriptor->key.counted)) return;
  hand_over_notification(engine, op);
  end_unanswered(engine, op, Status::ok);
}

void repeat_reads(Engine& engine, Channel& channel) {
  channel.rma.underway.for_each([&](const Op& op) {
    if (op.state != State::requested || !op.transfer || !op.transfer->pulled) return;
    notify(engine, channel,
           wire::Repeat{.request = op.id(), .from = op.transfer->coverage.prefix()});
  });
}

void end_unanswered(Engine& engine, Op& op, Status status) {
  op.channel->rma.orphans.emplace(op.id(), op.rma->weight);
  end_rma(engine, op, status);
}

void on_cts_for_write(Engine& engine, Channel& channel, const wire::Cts& request) {
  Op* const write = find_transfer(engine, channel, request.send, State::requested);
  if (write == nullptr || write->rma->aborted) return;
  require(write->rma->verb == Verb::write && !write->rma->travels_inline,
          "it pulled what is no write");
  require(request.to == write->capacity, "it pulled only a part of a write");
  write->remote_id = request.receive;
  send_range(engine, channel, *write, request.from, request.to);
}

}  // namespace polyrail::engine
