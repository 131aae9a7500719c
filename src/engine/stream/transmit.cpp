#include "engine/stream/transmit.h"

namespace polyrail::engine {

[[gnu::noinline]] void defer_last_frame(Engine& engine, Channel& channel,
                                        std::size_t length) noexcept {
  channel.stream.retention.resend_last(length);
  engine.schedule(channel);
  engine.deferred = true;
}

bool send_with_header(Engine& engine, rail::Link& link, const wire::Header& header,
                      ConstBytes body) {
  const std::size_t length = sizeof header + body.size();
  std::byte* const frame = engine.stream.scratch.room(length);
  copy_bytes(store(frame, header), body.data(), body.size());
  return send_frame(engine, link, {frame, length}, false);
}

bool send_unnumbered(Engine& engine, Channel& channel, rail::Link& link, wire::Type type,
                     std::uint8_t flags, ConstBytes body) {
  StreamChannel& stream = channel.stream;
  const wire::Header header{.type = type,
                            .flags = flags,
                            .sequence = stream.next_out,
                            .ack = stream.next_in,
                            .credit = stream.receive_credit.freed()};
  if (!send_with_header(engine, link, header, body)) return false;
  stream.receive_credit.report();
  if (&link == stream.primary) stream.unacked_bytes = 0;
  return true;
}

}  // namespace polyrail::engine
