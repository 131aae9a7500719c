#include "engine/pump.h"

#include "engine/bulk.h"
#include "engine/calling.h"
#include "engine/closing.h"
#include "engine/gaps.h"
#include "engine/long_frames.h"
#include "engine/posting.h"
#include "engine/receipts.h"
#include "engine/sending.h"
#include "engine/stashing.h"
#include "engine/tending.h"
#include "engine/transmit.h"
#include "engine/write_lease.h"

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
    channel.queued_notes -= control.type == wire::Type::note ? 1 : 0;
    channel.control.pop();
  }
  return true;
}

bool send_ack(Engine& engine, Channel& channel) {
  if (!channel.ack_due) return false;
  const bool waiting = is_departing(channel) && !channel.retention.empty();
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
         !channel.backlog.empty() || !channel.pulled.empty() || is_departing(channel) ||
         has_job_to_start(channel) || channel.receipts_due || !channel.redo.empty() ||
         has_flights(channel) || may_send_payload(channel) || channel.lease_in.clock_due ||
         channel.restarts_owed != 0;
}

bool send_what_waits(Engine& engine, Channel& channel) {
  int frames = 0;
  const bool confirmed = channel.receipts_due && send_receipts(engine, channel);
  if (channel.lease_in.clock_due && send_clock(engine, channel)) ++frames;
  if (channel.one_sided.open_asks != 0) renew_lease(engine, channel);
  if (!channel.stash.wanted.empty() && stash_some(engine, channel)) ++frames;
  if (channel.ended) return true;
  while (frames < frames_per_turn &&
         (resend_one(engine, channel) || send_control(engine, channel))) {
    ++frames;
  }
  if (channel.one_sided.unfinished != 0 && start_jobs(engine, channel)) ++frames;
  while (frames < frames_per_turn && !channel.ended && send_control(engine, channel)) ++frames;
  if (channel.ended) return true;
  // Chunks go first and take only so much, so that neither kind of traffic starves the other.
  const bool chunked = send_chunks(engine, channel);
  while (frames < frames_per_turn && send_payload(engine, channel)) ++frames;
  if (answer_restarts(engine, channel)) {
    while (frames < frames_per_turn && send_from_backlog(engine, channel)) ++frames;
  }
  // A channel that is leaving asks at once for the acknowledgement of what it has just sent.
  if (frames != 0 && is_departing(channel) && must_retain(channel)) channel.ack_due = true;
  return send_ack(engine, channel) || confirmed || chunked || frames != 0;
}

}  // namespace

bool pump(Engine& engine, Channel& channel) {
  if (is_departing(channel) && try_to_leave(engine, channel)) return true;
  bool worked = channel.needs_tending;
  if (channel.needs_tending) tend(engine, channel);
  if (!channel.calls.empty()) send_calls(engine, channel);
  if (channel.primary == nullptr) return worked;
  worked |= send_what_waits(engine, channel);
  if (has_more(channel)) engine.stir(channel);
  return worked;
}

}  // namespace polyrail::engine
