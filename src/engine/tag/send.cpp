#include "engine/tag/send.h"

#include "engine/bulk/chunks.h"
#include "engine/bulk/push.h"
#include "engine/core/confine.h"
#include "engine/core/losses.h"
#include "engine/core/protocol.h"
#include "engine/stream/gaps.h"
#include "engine/tag/blocked.h"
#include "engine/tag/cancel.h"
#include "engine/tag/direct.h"
#include "engine/tag/gpu.h"
#include "engine/tag/gpu_eager.h"
#include "engine/wireup/recovery.h"

namespace polyrail::engine {
namespace {

// inject() gives `busy` once the backlog holds this many sends.
constexpr std::size_t max_backlog_for_inject = 1024;

void fail_send(Engine& engine, Op& send, Status failure) noexcept {
  Channel& channel = *send.channel;
  if (send.transfer && send.transfer->all_left && send.transfer->pinned)
    quiesce_loans(engine, channel);
  if (!channel.ended) withdraw_send(engine, send, failure);
}

// A send is quiet only with the peer's answer, so the protocol has no end_if_quiet step.
constexpr Protocol send_protocol{.copy_piece = advance_send, .fail = fail_send};

std::uint8_t confirmation_for(Level level) {
  if (level == Level::delivered) return wire::flag::confirm_delivery;
  return level == Level::matched ? wire::flag::confirm_match : 0;
}

// Adds a send to the peer's backlog. `prepare` gives the op its buffer.
template <typename Prepare>
Request enqueue(Engine& engine, Peer to, Tag tag, const SendOptions& options, std::size_t limit,
                Prepare prepare) {
  PeerRecord* const record = engine.peers.find(to);
  if (record == nullptr) return {.status = Status::unknown_peer};
  if (options.priority > Priority::high) return {.status = Status::invalid_argument};
  if (const Status status = admit_message(engine, *record); status != Status::ok)
    return {.status = status};
  Channel& channel = need_channel(engine, *record);
  if (channel.tag.backlog_size >= limit || !engine.reserve_op()) return {.status = Status::busy};
  Op& op = engine.ops.acquire_spare();
  try {
    prepare(op, channel);
  } catch (const std::bad_alloc&) {
    engine.ops.release(op);
    throw;
  }
  op.flags = label_of(tag, options).flags | confirmation_for(options.level);
  op.rts = false;
  op.priority = options.priority;
  op.protocol = &send_protocol;
  op.state = State::queued;
  op.channel = &channel;
  channel.tag.backlog.push(op);
  ++channel.tag.backlog_size;
  engine.schedule(channel);
  return {.id = op.id(), .status = Status::ok};
}

void copy_payload(std::byte* to, const Op& send) noexcept {
  if (send.parts.empty()) {
    copy_bytes(to, send.base, send.capacity);
  } else {
    gather(to, send.parts);
  }
}

Obstacle send_whole(Engine& engine, Channel& channel, const Op& op) {
  const Label label{.tag = op.result.tag, .data = op.result.data, .flags = op.flags};
  const bool more = channel.tag.backlog_size > 1;
  return send_eager(engine, channel, label, op.id(), op.capacity, more,
                    [&](std::byte* at) { copy_payload(at, op); });
}

// Returns ok, busy or slow_path.
Status send_rts(Engine& engine, Channel& channel, Op& op) {
  constexpr std::size_t plain = sizeof(wire::Header) + sizeof(wire::Rts);
  constexpr std::size_t rts_room = rail::line_bytes + plain + sizeof(wire::RailKey);
  // An offer is made only once there is room for its RTS, and for a push's frame before that.
  if (begin_frame(channel, rts_room) == nullptr) return Status::busy;
  const Offering offering = offer_direct(engine, channel, op);
  if (offering.forbidden) return Status::slow_path;
  const bool pushes = offering.may_push && begin_push(engine, channel, op);
  const std::size_t length = plain + (offering.key.kind != 0 ? sizeof offering.key : 0);
  if (std::byte* const frame = begin_frame(channel, length)) {
    std::byte* const end = store(frame + sizeof(wire::Header), wire::Rts{.tag = op.result.tag,
                                                                         .data = op.result.data,
                                                                         .send = op.id(),
                                                                         .length = op.capacity,
                                                                         .offer = offering.offer});
    if (offering.key.kind != 0) store(end, offering.key);
    end_frame(engine, channel, {frame, length}, wire::Type::rts,
              op.flags | wire::flags_of(op.priority), false);
    op.rts = true;
  }
  if (pushes) end_push(engine, channel, op, op.rts);
  return op.rts ? Status::ok : Status::busy;
}

void await_fin(Channel& channel, Op& op) noexcept {
  leave<Owned>(op);
  --channel.tag.backlog_size;
  op.state = State::awaiting;
  channel.tag.awaiting.push(op);
  ++channel.tag.unanswered;
}

void await_credit(Engine& engine, Channel& channel, Op& send) {
  if (!channel.stream.send_credit.may_ever_cover(wire::credit_cost(send.capacity))) return;
  send.mark(Mark::awaits_credit);
  channel.tag.unsent_payloads.push(send);
  review_credit(channel);
  watch_own_credit(engine, channel);
}

// Notes that the peer has stored the payload of a send that waits to be matched.
void note_stored(Channel& channel, Op* send) {
  if (send == nullptr) return;  // it was cancelled, and its last FIN is still to come
  require(send->rts && (send->flags & wire::flag::confirm_match) != 0,
          "it answered a message twice");
  stop_awaiting_credit(channel, *send);
  send->rts = false;
  if (!send->transfer) return;
  note_landed(channel, *send->transfer);
  if (!is_recalled(*send)) leave<Working>(*send->transfer);
  withdraw_from_links(channel, *send);
}

Status status_of(wire::Outcome outcome) {
  if (outcome == wire::Outcome::received) return Status::ok;
  if (outcome == wire::Outcome::slow_path) return Status::slow_path;
  if (outcome == wire::Outcome::device_error) return Status::device_error;
  return outcome == wire::Outcome::closing ? Status::peer_closed : Status::withdrawn;
}

}  // namespace

Request queue_send(Engine& engine, Peer to, Tag tag, std::span<const Bytes> parts,
                   const SendOptions& options, const device::Use& use) {
  return enqueue(engine, to, tag, options, max_backlog, [&](Op& op, Channel&) {
    op.take_gpu(side_for(use));
    if (parts.size() == 1) {
      op.base = parts[0].data();
      op.capacity = parts[0].size();
    } else {
      op.set_parts(parts);
    }
    describe_send(op, to, label_of(tag, options), op.capacity, options);
  });
}

Status queue_inject(Engine& engine, Peer to, Tag tag, ConstBytes payload,
                    const SendOptions& options) {
  const auto prepare = [&](Op& op, Channel& channel) {
    op.keep(payload);
    describe_send(op, to, label_of(tag, options), payload.size(), options);
    op.report = Report::nothing;
    ++channel.tag.injects;
  };
  return enqueue(engine, to, tag, options, max_backlog_for_inject, prepare).status;
}

Status send_packed(Engine& engine, Peer to, Tag tag, std::size_t most_bytes, Packer pack,
                   const SendOptions& options) {
  Channel* const channel = engine.peers.find_channel(to);
  const Label label = label_of(tag, options);
  if (channel == nullptr || channel->tag.backlog_size != 0 ||
      most_bytes > channel->stream.eager_limit ||
      obstacle_to_eager(*channel, label, most_bytes) != Obstacle::none)
    return Status::busy;
  const std::size_t head = wire::eager_head_bytes(label.flags);
  std::byte* const body = reserve_message(*channel, head + most_bytes);
  if (body == nullptr) return Status::busy;
  const std::size_t length = pack(options.context, {body + head, most_bytes});
  if (length > most_bytes) return Status::invalid_argument;
  // The payload is in its place already, and a shorter message meets no obstacle.
  const auto fill = [&]([[maybe_unused]] const std::byte* at) { assert(at == body + head); };
  return send_eager(engine, *channel, label, 0, length, options.more, fill) == Obstacle::none
             ? Status::ok
             : Status::out_of_resources;
}

bool send_from_backlog(Engine& engine, Channel& channel) {
  Op* const op = channel.tag.backlog.first();
  if (op == nullptr) return false;
  const bool may_await =
      channel.tag.unanswered <
      wire::max_unanswered + (channel.tag.said_parting ? wire::max_parting_extra : 0);
  const bool confirm = (op->flags & wire::flag::confirm) != 0;
  if (confirm && !may_await) return false;
  if (const Status status = op->gpu ? prepare_gpu_send(engine, channel, *op) : Status::ok;
      status != Status::ok) {
    if (status != Status::busy) end_send(engine, *op, status);
    return status != Status::busy;
  }
  const Obstacle obstacle = op->gpu ? Obstacle::other : send_whole(engine, channel, *op);
  if (obstacle == Obstacle::no_room) return false;
  if (obstacle != Obstacle::none) {
    const Status status = may_await ? send_rts(engine, channel, *op) : Status::busy;
    if (status == Status::slow_path) end_send(engine, *op, status);
    if (status != Status::ok) return status != Status::busy;
    if (obstacle == Obstacle::no_credit) await_credit(engine, channel, *op);
  }
  if (op->rts || confirm) {
    await_fin(channel, *op);
  } else {
    end_send(engine, *op, Status::ok);
  }
  return true;
}

bool send_payload(Engine& engine, Channel& channel) {
  if (!may_send_payload(channel)) return false;
  Op& send = *channel.tag.unsent_payloads.first();
  if (send.capacity > channel.stream.eager_limit) {
    // The channel has moved to another kind of link.
    stop_awaiting_credit(channel, send);
    return true;
  }
  const std::size_t length = sizeof(wire::Header) + sizeof(std::uint64_t) + send.capacity;
  std::byte* const frame = begin_frame(channel, length);
  if (frame == nullptr) return false;
  copy_payload(store(frame + sizeof(wire::Header), send.id()), send);
  channel.stream.send_credit.spend(wire::credit_cost(send.capacity));
  end_frame(engine, channel, {frame, length}, wire::Type::payload, 0, true);
  stop_awaiting_credit(channel, send);
  send.mark(Mark::payload_sent);
  return true;
}

void stop_awaiting_credit(Channel& channel, Op& send) noexcept {
  if (!send.has(Mark::awaits_credit)) return;
  send.mark(Mark::none);
  leave<InOrder>(send);
  review_credit(channel);
}

void end_send(Engine& engine, Op& op, Status status) noexcept {
  Channel& channel = *op.channel;
  leave<Owned>(op);
  if (op.state == State::queued) --channel.tag.backlog_size;
  const bool inject = op.report == Report::nothing;
  if (inject) --channel.tag.injects;
  stop_awaiting_credit(channel, op);
  if (status != Status::ok && (inject || (engine.closing && !is_recalled(op))))
    note_undelivered(engine, &channel, 1, status);
  if (status == Status::peer_closed && !channel.ended) {
    note_gap(channel, status);
    if (!inject) note_witness(*channel.record, op);
  }
  if (op.transfer) {
    if (op.transfer->claims && status != Status::ok) op.transfer->claims->withdraw();
    withdraw_from_links(channel, op);
  }
  // The one completion of a recalled send says what became of it, however late that is known.
  if (engine.options.quiet_only && op.notice != Notice::none && is_recalled(op)) op.doubt = status;
  complete(engine, op, status);
}

void on_fin(Engine& engine, Channel& channel, const wire::Fin& fin) {
  Op* const op = find_transfer(engine, channel, fin.send, State::awaiting);
  if (fin.outcome == wire::Outcome::stored) return note_stored(channel, op);
  const bool stale = fin.send == 0 && channel.tag.stale_rts != 0;
  require(op != nullptr || stale || channel.tag.withdrawn.erase(fin.send) == 1,
          "it answered a message that was not sent");
  channel.tag.stale_rts -= stale ? 1 : 0;
  --channel.tag.unanswered;
  if (op == nullptr) return;
  Status status = status_of(fin.outcome);
  if (op->gpu) status = settle_offer(channel, *op, status);
  if (status != Status::ok && is_recalled(*op)) status = Status::cancelled;
  if (status == Status::ok && op->transfer) {
    note_landed(channel, *op->transfer);
    count_message(channel, *op->transfer, rail::Direction::out);
  }
  // A payload that has left in chunks as well has been counted with them.
  const bool chunked = op->transfer && op->transfer->all_left;
  if (status == Status::ok && op->has(Mark::payload_sent) && !chunked)
    count_sent(channel, op->capacity);
  end_send(engine, *op, status);
}

void on_cts_for_send(Engine& engine, Channel& channel, const wire::Cts& cts,
                     const wire::RailKey& refused) {
  Op* const send = find_transfer(engine, channel, cts.send, State::awaiting);
  if (send == nullptr) return;
  require(send->rts, "it pulled a message that it has already");
  if (is_recalled(*send)) return;
  if (send->gpu && !end_offer(engine, channel, *send, refused)) return;
  send->remote_id = cts.receive;
  stop_awaiting_credit(channel, *send);
  send_range(engine, channel, *send, cts.from, cts.to);
}

}  // namespace polyrail::engine
