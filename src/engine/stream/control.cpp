#include "engine/stream/control.h"

namespace polyrail::engine {

bool send_control(Engine& engine, Channel& channel, bool more) {
  if (channel.stream.control.empty()) return false;
  Control& control = channel.stream.control.front();
  const ConstBytes rest = control.long_body.empty()
                              ? ConstBytes(control.body).first(control.length)
                              : ConstBytes(control.long_body).subspan(control.sent);
  const ConstBytes body = rest.first(std::min(rest.size(), longest_body(channel)));
  const bool last = body.size() == rest.size();
  const std::size_t length = sizeof(wire::Header) + body.size();
  std::byte* const frame = begin_frame(channel, length);
  if (frame == nullptr) return false;
  copy_bytes(frame + sizeof(wire::Header), body.data(), body.size());
  end_frame(engine, channel, {frame, length}, last ? control.type : wire::Type::more, 0,
            more || !last);
  control.sent += body.size();
  if (last) {
    channel.stream.control_bytes -= control.long_body.size();
    channel.stream.queued_notifications -= control.type == wire::Type::notification ? 1 : 0;
    channel.stream.control.pop();
  }
  return true;
}

}  // namespace polyrail::engine
