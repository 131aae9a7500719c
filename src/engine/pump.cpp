#include "engine/pump.h"

#include "engine/bulk.h"
#include "engine/calling.h"
#include "engine/closing.h"
#include "engine/long_frames.h"
#include "engine/posting.h"
#include "engine/receipts.h"
#include "engine/sending.h"
#include "engine/tending.h"
#include "engine/transmit.h"

namespace polyrail::engine {
namespace {

// So that one channel cannot keep a pass from the others, or from the application.
constexpr int frames_per_turn = 1024;

bool resend_one(Engine& engine, Channel& channel) {
  if (!channel.retention.resending()) return false;
  const ConstBytes frame = channel.retention.next_to_resend();
  std::byte* const room = channel.primary->reserve(frame.size());
  if (room == nullptr) return false;
  copy_bytes(room, frame.data(), frame.size());
  commit(engine, *channel.primary, frame.size(), false);
  channel.retention.resent();
  return true;
}

bool send_control(Engine& engine, Channel& channel) {
  if (channel.control.empty()) return false;
  Control& control = channel.control.front();
  const ConstBytes rest = control.long_body.empty()
                              ? ConstBytes(control.body).first(control.length)
                              : ConstBytes(control.long_body).subspan(control.sent);
  const ConstBytes body = rest.first(std::min(rest.size(), longest_body(channel)));
  const bool last = body.size() == rest.size();
  const std::size_t length = sizeof(wire::Header) + body.size();
  std::byte* const frame = begin_frame(channel, length);
  if (frame == nullptr) return false;
  copy_bytes(frame + sizeof(wire::Header), body.data(), body.size());
  end_frame(engine, channel, {frame, length}, last ? control.type : wire::Type::more, 0, !last);
  control.sent += body.size();
  if (last) {
    channel.control_bytes -= control.long_body.size();
    channel.control.pop();
  }
  return true;
}

bool send_ack(Engine& engine, Channel& channel) {
  if (!channel.ack_due) return false;
  const bool waiting = channel.leaving != Leaving::no && !channel.retention.empty();
  channel.ack_due = !send_unnumbered(engine, channel, *channel.primary, wire::Type::ack,
                                     waiting ? wire::flag::ack_now : 0);
  return !channel.ack_due;
}

// They may turn out late.
bool has_flights(const Channel& channel) {
  return channel.striping &&
         any_port(channel, [](const Port& port) { return !port.gauge.flights.empty(); });
}

bool has_more(const Channel& channel) {
  return channel.ack_due || channel.retention.resending() || !channel.control.empty() ||
         !channel.backlog.empty() || !channel.pulled.empty() || channel.leaving != Leaving::no ||
         has_job_to_start(channel) || channel.receipts_due || !channel.redo.empty() ||
         has_flights(channel);
}

bool send_what_waits(Engine& engine, Channel& channel) {
  int frames = 0;
  const bool confirmed = channel.receipts_due && send_receipts(engine, channel);
  while (frames < frames_per_turn &&
         (resend_one(engine, channel) || send_control(engine, channel))) {
    ++frames;
  }
  if (channel.one_sided.unfinished != 0 && start_jobs(engine, channel)) ++frames;
  while (frames < frames_per_turn && !channel.ended && send_control(engine, channel)) ++frames;
  if (channel.ended) return true;
  // Chunks go first and take only so much, so that neither kind of traffic starves the other.
  const bool chunked = send_chunks(engine, channel);
  while (frames < frames_per_turn && send_from_backlog(engine, channel)) ++frames;
  // A channel that is leaving asks at once for the acknowledgement of what it has just sent.
  if (frames != 0 && channel.leaving != Leaving::no && must_retain(channel)) channel.ack_due = true;
  return send_ack(engine, channel) || confirmed || chunked || frames != 0;
}

}  // namespace

bool pump(Engine& engine, Channel& channel) {
  if (channel.leaving != Leaving::no && try_to_leave(engine, channel)) return true;
  bool worked = channel.needs_tending;
  if (channel.needs_tending) tend(engine, channel);
  if (!channel.calls.empty()) send_calls(engine, channel);
  if (channel.primary == nullptr) return worked;
  worked |= send_what_waits(engine, channel);
  if (has_more(channel)) engine.stir(channel);
  return worked;
}

}  // namespace polyrail::engine
