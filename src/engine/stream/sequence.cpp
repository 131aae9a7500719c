#include "engine/stream/sequence.h"

#include "engine/core/confine.h"

namespace polyrail::engine {

void owe_ack(Engine& engine, Channel& channel, std::size_t bytes) {
  StreamChannel& stream = channel.stream;
  count_unacked(channel, bytes);
  if (stream.unacked_bytes >= ack_after_bytes) [[unlikely]] {
    request_ack(engine, channel);
  } else if (stream.ack_at == never) [[unlikely]] {
    stream.ack_at = engine.now + ack_delay;
    stream.unacked_limit = ack_after_bytes;
    engine.wake(channel, stream.ack_at);
  }
}

[[gnu::noinline]] void hold_early_frame(Channel& channel, std::uint32_t sequence, ConstBytes frame,
                                        rail::Traffic& traffic) {
  StreamChannel& stream = channel.stream;
  const auto ahead = static_cast<std::int32_t>(sequence - stream.next_in);
  if (ahead < 0 || stream.early.contains(sequence)) return;
  stream.early_bytes += frame.size();
  require(ahead < std::int64_t{wire::window_frames} && stream.early_bytes <= wire::window_bytes,
          "it sent beyond the window");
  stream.early.emplace(sequence, EarlyFrame{{frame.begin(), frame.end()}, &traffic});
}

std::optional<EarlyFrame> take_early_frame(Engine& engine, Channel& channel) {
  const auto node = channel.stream.early.extract(channel.stream.next_in);
  if (node.empty()) return std::nullopt;
  channel.stream.early_bytes -= node.mapped().bytes.size();
  // Whatever has been sent since it arrived could not acknowledge it.
  owe_ack(engine, channel, node.mapped().bytes.size());
  advance_sequence(channel);
  return std::move(node.mapped());
}

void check_ack_timer(Engine& engine, Channel& channel) {
  if (channel.stream.ack_at > engine.now) {
    engine.wake(channel, channel.stream.ack_at);
    return;
  }
  channel.stream.ack_at = never;
  channel.stream.unacked_limit = 0;
  channel.stream.ack_due |= channel.stream.unacked_bytes != 0;
}

bool send_ack(Engine& engine, Channel& channel) {
  if (!channel.stream.ack_due) return false;
  const bool waiting = is_departing(channel) && !channel.stream.retention.empty();
  channel.stream.ack_due = !send_unnumbered(engine, channel, *channel.stream.primary,
                                            wire::Type::ack, waiting ? wire::flag::ack_now : 0);
  return !channel.stream.ack_due;
}

bool resend_frame(Engine& engine, Channel& channel) {
  Retention& retention = channel.stream.retention;
  if (!retention.resending() ||
      !send_frame(engine, *channel.stream.primary, retention.next_to_resend(), false)) {
    return false;
  }
  retention.resent();
  return true;
}

bool was_promised(wire::Type type, std::uint8_t flags) noexcept {
  return type == wire::Type::notification ||
         (type == wire::Type::eager && (flags & wire::flag::confirm) == 0);
}

std::uint64_t count_unacknowledged(const Channel& channel) noexcept {
  std::uint64_t count = channel.stream.queued_notifications;
  channel.stream.retention.for_each([&](ConstBytes frame) {
    const auto header = wire::load_header(frame.data());
    count += was_promised(header.type, header.flags);
  });
  return count;
}

}  // namespace polyrail::engine
