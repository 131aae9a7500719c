// The common case of a small message over a link with rings or RDMA, straight down: posting its
// receive, sending it, and its arrival. Each declines, having changed nothing, where anything more
// is involved; receiving.cpp and sending.h then do the same job in full.
//
// These few hundred instructions are most of what a message costs beside its cache miss. They work
// on plain values, since a small struct that passes through memory stalls the next load.
#pragma once

#include <algorithm>

#include "base/bytes.h"
#include "engine/engine.h"
#include "engine/receiving.h"
#include "engine/transmit.h"

namespace polyrail::engine::express {

constexpr std::size_t head_bytes(bool has_data) {
  return sizeof(wire::Header) + 8 + (std::size_t{has_data} << 3U);
}

// Each path is compiled twice. For frames of one line it makes no call, and so saves no registers.
enum class Frames : std::uint8_t { short_only, any };

// Returns the request's id, or 0.
[[gnu::always_inline]] inline std::uint64_t receive(Engine& engine, Peer from, Tag tag,
                                                    Bytes buffer,
                                                    const ReceiveOptions& options) noexcept {
  List<Op, Owned>* owner = &engine.undirected;
  if (from.index != any_source) {
    Channel* const channel = engine.peers.find_channel(from);
    if (channel == nullptr) return 0;
    owner = &channel->posted;
  }
  if (!engine.unmatched.empty() || !engine.ops.has_spare()) return 0;
  Op& op = engine.ops.acquire_spare();
  describe_receive(op, from, tag, buffer, options);
  engine.posted.add(op, *owner);
  return op.id();
}

template <Frames Kind, bool HasData>
[[gnu::always_inline]] inline bool write(Channel& channel, Tag tag, ConstBytes payload,
                                         const SendOptions& options) noexcept {
  constexpr std::size_t head = head_bytes(HasData);
  constexpr std::size_t in_first_line = rail::short_frame_bytes - head;
  const std::size_t size = payload.size();
  if (Kind == Frames::short_only && size > in_first_line) return false;
  if (!channel.retention.empty() || !channel.backlog.empty()) [[unlikely]] {
    return false;
  }
  const std::uint32_t cost = wire::credit_cost(size);
  if ((Kind == Frames::any && size > channel.eager_limit) || !channel.send_credit.covers(cost))
      [[unlikely]] {
    return false;
  }
  rail::RingWriter& ring = channel.rings->writer;
  std::byte* const frame = ring.try_reserve(head + size);
  if (frame == nullptr) [[unlikely]]
    return false;

  // The reader is polling the first line, so that is written last.
  if (size <= in_first_line) {
    copy_short(frame + head, payload.data(), size);
  } else {
    std::memcpy(frame + head + in_first_line, &payload[in_first_line], size - in_first_line);
    copy_short(frame + head, payload.data(), in_first_line);
  }
  const unsigned flags =
      (tag.tagged() ? wire::flag::tagged : 0) | (HasData ? wire::flag::has_data : 0);
  std::byte* const after_tag = store(frame + sizeof(wire::Header), tag.value());
  if (HasData) store(after_tag, options.data);
  store_header(frame, channel, wire::Type::eager, static_cast<std::uint8_t>(flags));
  ring.publish(frame, rail::Kind::frame, head + size);

  ring.prefetch(head + size);
  ++channel.next_out;
  channel.send_credit.spend(cost);
  count_sent(channel, size);
  return true;
}

// The channel has rings. If the message has left, the caller owes it a look at peer_sleeps().
template <Frames Kind>
[[gnu::always_inline]] inline bool send(Channel& channel, Tag tag, ConstBytes payload,
                                        const SendOptions& options) noexcept {
  return options.has_data ? write<Kind, true>(channel, tag, payload, options)
                          : write<Kind, false>(channel, tag, payload, options);
}

// For the frame that was retained last.
[[gnu::noinline]] inline void send_the_long_way(Engine& engine, Channel& channel,
                                                std::size_t length) noexcept {
  channel.retention.resend_last(length);
  engine.stir(channel);
  engine.settle();
}

// A short message over RDMA, whose frame is made in the place where it is retained. The channel's
// first in a while is declined, so that its timer gets set. It may leave work deferred.
template <bool HasData>
[[gnu::always_inline]] inline bool send_by_rdma(Engine& engine, Channel& channel, Tag tag,
                                                ConstBytes payload,
                                                const SendOptions& options) noexcept {
  constexpr std::size_t head = head_bytes(HasData);
  static_assert(head + short_copy_bytes <= rail::max_whole_frame);
  const std::size_t size = payload.size();
  const std::uint32_t cost = size != 0 ? wire::credit_cost(short_copy_bytes) : wire::credit_cost(0);
  if (!channel.retention.has_room_in_place(rail::max_whole_frame) || options.more ||
      !channel.backlog.empty() || !channel.send_credit.covers(cost) ||
      (channel.striping && channel.wake_at > engine.now + brisk_check)) [[unlikely]] {
    return false;
  }
  channel.send_credit.spend(cost);
  channel.unacked_bytes = 0;
  count_sent(channel, size);
  std::byte* const frame = channel.retention.keep_in_place(channel.next_out, head + size);
  const unsigned flags = wire::flag::retained | (tag.tagged() ? wire::flag::tagged : 0) |
                         (HasData ? wire::flag::has_data : 0);
  std::byte* const after_tag = store(frame + sizeof(wire::Header), tag.value());
  if (HasData) store(after_tag, options.data);
  copy_short(frame + head, payload.data(), size);
  store_header(frame, channel, wire::Type::eager, static_cast<std::uint8_t>(flags));
  ++channel.next_out;
  if (!channel.primary->send_whole({frame, head + size})) [[unlikely]]
    send_the_long_way(engine, channel, head + size);
  return true;
}

[[gnu::always_inline]] inline bool peer_sleeps(const Channel& channel) noexcept {
  return rail::wants_waking(*channel.rings->peer_wake, rail::wake::on_news);
}

// Gives the frame's message to `op`, if that takes it whole. Returns the payload's length, or -1.
template <Frames Kind, bool HasData, unsigned OtherFlags = 0>
[[gnu::always_inline]] inline std::ptrdiff_t match(Engine& engine,
                                                   const rail::RingReader::Record& frame,
                                                   Peer source, std::uint32_t sequence,
                                                   const Op& op, Completion& completion) noexcept {
  constexpr std::size_t head = head_bytes(HasData);
  const std::size_t size = frame.length - head;  // wraps past any capacity if the frame is short
  // Whatever the length says, the rest of the record's first line is there to be read.
  const Key key{.tag = load<std::uint64_t>(frame.body + sizeof(wire::Header)),
                .source = source.index,
                .tagged = op.result.tagged};
  const unsigned flags =
      OtherFlags | (key.tagged ? wire::flag::tagged : 0) | (HasData ? wire::flag::has_data : 0);
  if (load<std::uint64_t>(frame.body) !=
          wire::first_word(wire::Type::eager, static_cast<std::uint8_t>(flags), sequence) ||
      op.has_extras || op.report != Report::always || size > op.capacity ||
      !fits(key_of(op), op.ignore, key)) [[unlikely]] {
    return -1;
  }
  if (Kind == Frames::any && engine.posted.any_passed_over() &&
      engine.posted.find_passed_over(key) != nullptr) {
    return -1;
  }
  std::byte* const buffer = op.base;
  assign(completion, {.operation = Operation::receive,
                      .tagged = key.tagged,
                      .has_data = HasData,
                      .peer = source,
                      .context = op.result.context,
                      .tag = key.tag,
                      .data = HasData ? load<std::uint64_t>(frame.body + head_bytes(false)) : 0,
                      .bytes = size,
                      .message_bytes = size,
                      .buffer = buffer});
  if constexpr (Kind == Frames::short_only) {
    copy_short(buffer, frame.body + head, size);
  } else {
    copy_bytes(buffer, frame.body + head, size);
  }
  return static_cast<std::ptrdiff_t>(size);
}

// The channel of a link whose messages may be taken by arrive(), or null.
[[gnu::always_inline]] inline Channel* open_channel(const Engine& engine,
                                                    rail::Link& link) noexcept {
  const Port& port = port_of(link);
  if (port.stage != Port::Stage::up || !engine.completions.empty()) return nullptr;
  Channel& channel = *port.channel;
  const bool plain =
      channel.leaving == Leaving::no && channel.retention.empty() && channel.early_bytes == 0;
  return plain ? &channel : nullptr;
}

// Matches messages with receives in the order of both, straight into the caller's tray. Returns
// whether there were any.
template <Frames Kind>
[[gnu::always_inline]] inline bool arrive(Engine& engine, Channel& channel,
                                          rail::RingReader& ring) noexcept {
  if (Kind == Frames::short_only && engine.posted.any_passed_over()) return false;
  Completion* next = engine.tray_next;
  const std::byte* last_frame = nullptr;
  std::uint32_t credit = 0;
  std::size_t bytes = 0;
  for (; next != engine.tray_end; ++next) {
    Op* const op = engine.posted.first_fresh();
    const rail::RingReader::Record frame = Kind == Frames::any ? ring.frame() : ring.short_frame();
    if (op == nullptr || frame.body == nullptr) break;
    const std::ptrdiff_t size =
        (load<std::uint8_t>(frame.body + offsetof(wire::Header, flags)) & wire::flag::has_data) != 0
            ? match<Kind, true>(engine, frame, channel.peer, channel.next_in, *op, *next)
            : match<Kind, false>(engine, frame, channel.peer, channel.next_in, *op, *next);
    if (size < 0) [[unlikely]]
      break;
    last_frame = frame.body;
    credit += wire::credit_cost(size);
    bytes += size;
    ++channel.next_in;
    ring.pass(frame);
    engine.posted.remove_first_fresh();
    engine.ops.release_plain(*op);
  }
  if (last_frame == nullptr) return false;
  channel.send_credit.restore(load<std::uint32_t>(last_frame + offsetof(wire::Header, credit)));
  channel.receive_credit.free(credit);
  count_received(channel, bytes);
  engine.tray_next = next;
  engine.appetite = 0;  // other links have their turn, but add little to a tray that is about to go
  report_credit(engine, channel);
  return true;
}

// The same for one short frame that its sender retains, as on any link but a lossless one. The
// first that is owed an acknowledgement goes the long way, which sets the timer for that.
[[gnu::always_inline]] inline bool arrive_retained(Engine& engine, rail::Link& link,
                                                   ConstBytes frame) noexcept {
  constexpr Frames kind = Frames::short_only;
  constexpr unsigned retained = wire::flag::retained;
  const Port& port = port_of(link);
  Op* const op = engine.posted.first_fresh();
  Completion* const next = engine.tray_next;
  if (frame.size() - head_bytes(false) > short_copy_bytes || !carries_payload(port) ||
      op == nullptr || next == engine.tray_end || !engine.completions.empty() ||
      engine.posted.any_passed_over()) {
    return false;
  }
  Channel& channel = *port.channel;
  if (channel.leaving != Leaving::no || channel.early_bytes != 0 || channel.ack_at == never ||
      channel.unacked_bytes >= ack_after_bytes - rail::line_bytes) [[unlikely]] {
    return false;
  }
  const rail::RingReader::Record record{.length = frame.size(), .body = frame.data()};
  const std::ptrdiff_t size =
      (load<std::uint8_t>(&frame[offsetof(wire::Header, flags)]) & wire::flag::has_data) != 0
          ? match<kind, true, retained>(engine, record, channel.peer, channel.next_in, *op, *next)
          : match<kind, false, retained>(engine, record, channel.peer, channel.next_in, *op, *next);
  if (size < 0) [[unlikely]]
    return false;
  ++channel.next_in;
  engine.posted.remove_first_fresh();
  engine.ops.release_plain(*op);
  engine.tray_next = next + 1;
  --engine.appetite;
  channel.send_credit.restore(load<std::uint32_t>(&frame[offsetof(wire::Header, credit)]));
  if (!channel.retention.empty())
    channel.retention.acknowledge(load<std::uint32_t>(&frame[offsetof(wire::Header, ack)]));
  channel.receive_credit.free(wire::credit_cost(size));
  channel.unacked_bytes += frame.size();
  link.traffic->received += size;
  channel.bytes_received += size;
  report_credit(engine, channel);
  return true;
}

}  // namespace polyrail::engine::express
