// The common case of a small message over a link with rings, straight down: posting its receive,
// sending it, and its arrival. Each declines, having changed nothing, where anything more is
// involved; receiving.cpp and sending.h then do the same job in full.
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

constexpr bool is_short(std::size_t payload, bool has_data) {
  return payload <= rail::short_frame_bytes - head_bytes(has_data);
}

// Whether an op can be had without allocating, and within the limit.
inline bool has_op(const Engine& engine) noexcept {
  return engine.ops.has_spare() && engine.ops.live() < max_operations;
}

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
  if (engine.unmatched.size() != 0 || !has_op(engine)) return 0;
  Op& op = engine.ops.acquire();
  describe_receive(op, from, tag, buffer, options);
  engine.posted.add(op, *owner);
  return op.id();
}

// Returns the channel if the message has left. The caller then owes it a look at peer_sleeps().
template <Frames Kind>
[[gnu::always_inline]] inline Channel* send(Engine& engine, Peer to, Tag tag, ConstBytes payload,
                                            const SendOptions& options) noexcept {
  const bool has_data = options.has_data;
  const std::size_t size = payload.size();
  if (Kind == Frames::short_only && !is_short(size, has_data)) return nullptr;
  Channel* const channel = engine.peers.find_channel(to);
  if (channel == nullptr || channel->rings == nullptr || !channel->retention.empty() ||
      !channel->backlog.empty()) [[unlikely]] {
    return nullptr;
  }
  const std::uint32_t cost = wire::credit_cost(size);
  if ((Kind == Frames::any && size > channel->eager_limit) || !channel->send_credit.covers(cost))
      [[unlikely]]
    return nullptr;
  rail::RingWriter& ring = channel->rings->writer;
  const std::size_t head = head_bytes(has_data);
  const std::size_t length =
      Kind == Frames::any ? head + size : std::min(head + size, rail::short_frame_bytes);
  std::byte* const frame = ring.try_reserve(length);
  if (frame == nullptr) [[unlikely]]
    return nullptr;

  // The reader is polling the first line, so that is written last.
  const std::size_t in_first_line = rail::short_frame_bytes - head;
  if (Kind == Frames::short_only || size <= in_first_line) {
    copy_short(frame + head, payload.data(), size);
  } else {
    std::memcpy(frame + head + in_first_line, &payload[in_first_line], size - in_first_line);
    copy_short(frame + head, payload.data(), in_first_line);
  }
  const unsigned flags =
      (tag.tagged() ? wire::flag::tagged : 0) | (has_data ? wire::flag::has_data : 0);
  std::byte* const after_tag = store(frame + sizeof(wire::Header), tag.value());
  if (has_data) store(after_tag, options.data);
  store_header(frame, *channel, wire::Type::eager, static_cast<std::uint8_t>(flags));
  ring.publish(frame, rail::Kind::frame, length);

  ring.prefetch();
  ++channel->next_out;
  channel->send_credit.spend(cost);
  channel->traffic->sent += size;
  return channel;
}

[[gnu::always_inline]] inline bool peer_sleeps(const Channel& channel) noexcept {
  return rail::wants_waking(*channel.rings->peer_wake, rail::wake::on_news);
}

// Gives the frame's message to `op`, if that takes it whole. Returns the payload's length, or -1.
template <Frames Kind>
[[gnu::always_inline]] inline std::ptrdiff_t match(Engine& engine,
                                                   const rail::RingReader::Record& frame,
                                                   Peer source, std::uint32_t sequence,
                                                   const Op& op, Completion& completion) noexcept {
  constexpr std::uint64_t tagged_bit = wire::first_word({}, wire::flag::tagged, 0);
  constexpr std::uint64_t data_bit = wire::first_word({}, wire::flag::has_data, 0);
  // Whatever the length says, the rest of the record's first line is there to be read.
  const auto first = load<std::uint64_t>(frame.body);
  const bool has_data = (first & data_bit) != 0;
  const std::size_t head = head_bytes(has_data);
  const std::size_t size = frame.length - head;  // wraps past any capacity if the frame is short
  const Key key{.tag = load<std::uint64_t>(frame.body + sizeof(wire::Header)),
                .source = source.index,
                .tagged = (first & tagged_bit) != 0};
  if ((first & ~(tagged_bit | data_bit)) != wire::first_word(wire::Type::eager, 0, sequence) ||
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
                      .has_data = has_data,
                      .peer = source,
                      .context = op.result.context,
                      .tag = key.tag,
                      .data = has_data ? load<std::uint64_t>(frame.body + head_bytes(false)) : 0,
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
  for (; next != engine.tray_end; ++next) {
    Op* const op = engine.posted.first_fresh();
    const rail::RingReader::Record frame = Kind == Frames::any ? ring.frame() : ring.short_frame();
    if (op == nullptr || frame.body == nullptr) break;
    const std::ptrdiff_t size =
        match<Kind>(engine, frame, channel.peer, channel.next_in, *op, *next);
    if (size < 0) [[unlikely]]
      break;
    channel.send_credit.restore(load<std::uint32_t>(frame.body + offsetof(wire::Header, credit)));
    channel.receive_credit.free(wire::credit_cost(size));
    channel.traffic->received += size;
    ++channel.next_in;
    ring.pass(frame);
    engine.posted.remove_first_fresh();
    engine.ops.release_plain(*op);
  }
  if (next == engine.tray_next) return false;
  engine.tray_next = next;
  engine.appetite = next == engine.tray_end ? 0 : engine.appetite;
  report_credit(engine, channel);
  return true;
}

}  // namespace polyrail::engine::express
