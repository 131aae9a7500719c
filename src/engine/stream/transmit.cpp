#include "engine/stream/transmit.h"

#include "engine/core/confine.h"

namespace polyrail::engine {

[[gnu::noinline]] void send_retained(Engine& engine, Channel& channel, ConstBytes frame,
                                     bool more) noexcept {
  StreamChannel& stream = channel.stream;
  bool sent = stream.by_rdma && frame.size() <= rail::max_whole_frame && !more &&
              !engine.in_progress && stream.primary->send_whole(frame);
  if (!sent) {
    attempt([&] { sent = copy_to_link(engine, *stream.primary, frame, more); },
            [](Status, const char*) {});
  }
  if (!sent) [[unlikely]] {
    stream.retention.resend_last(frame.size());
    engine.schedule(channel);
    engine.deferred = true;
  }
  if (stream.striping && !stream.lossless) count_frame(engine, channel, frame.size());
}

}  // namespace polyrail::engine
