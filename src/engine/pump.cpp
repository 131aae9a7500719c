#include "engine/pump.h"

#include "engine/bulk/chunks.h"
#include "engine/bulk/gpu_mapping.h"
#include "engine/bulk/push.h"
#include "engine/bulk/riding_fin.h"
#include "engine/bulk/zcopy.h"
#include "engine/closing.h"
#include "engine/rma/bounce.h"
#include "engine/rma/completion.h"
#include "engine/rma/initiator.h"
#include "engine/rma/write_lease.h"
#include "engine/stream/chunk_acks.h"
#include "engine/stream/control.h"
#include "engine/stream/sequence.h"
#include "engine/tag/blocked.h"
#include "engine/tag/kept.h"
#include "engine/tag/restart.h"
#include "engine/tag/send.h"
#include "engine/tag/stash.h"
#include "engine/wireup/health.h"
#include "engine/wireup/qp_exchange.h"

namespace polyrail::engine {
namespace {

// So that one channel cannot keep a pass from the others, or from the application.
constexpr int frames_per_turn = 1024;

// Such chunks may turn out late, and then have to go again.
bool has_inflight_chunks(const Channel& channel) {
  return channel.stream.striping && any_link(channel, [](const LinkState& link_state) {
           return !link_state.stream.estimator.inflight().empty();
         });
}

bool has_more(const Channel& channel) {
  return channel.stream.ack_due || channel.stream.retention.resending() ||
         !channel.stream.control.empty() || !channel.tag.backlog.empty() ||
         !channel.bulk.pulled.empty() || is_departing(channel) || has_rma_to_start(channel) ||
         channel.stream.chunk_acks_due || !channel.stream.redo.empty() ||
         has_inflight_chunks(channel) || may_send_payload(channel) ||
         channel.rma.lease_in.clock_due || channel.tag.restarts_owed != 0;
}

bool send_what_waits(Engine& engine, Channel& channel, Reply::Fin fin) {
  int frames = 0;
  const auto control = [&] {
    return fin != Reply::Fin::waits && send_control(engine, channel, fin == Reply::Fin::rides);
  };
  const bool confirmed = channel.stream.chunk_acks_due && send_chunk_acks(engine, channel);
  if (channel.rma.lease_in.clock_due && send_clock(engine, channel)) ++frames;
  if (channel.rma.open_requests != 0) renew_lease(engine, channel);
  if (!channel.tag.stash.wanted.empty() && stash_some(engine, channel)) ++frames;
  if (channel.ended) return true;
  while (frames < frames_per_turn && (resend_frame(engine, channel) || control())) {
    ++frames;
  }
  if (channel.rma.unfinished != 0 && start_rma(engine, channel)) ++frames;
  while (frames < frames_per_turn && !channel.ended && control()) ++frames;
  if (channel.ended) return true;
  // Chunks go first and take only so much, so that neither kind of traffic starves the other.
  const bool chunked = send_chunks(engine, channel);
  while (frames < frames_per_turn && send_payload(engine, channel)) ++frames;
  if (answer_restarts(engine, channel)) {
    while (frames < frames_per_turn && send_from_backlog(engine, channel)) ++frames;
  }
  // A channel that is leaving asks at once for the acknowledgement of what it has just sent.
  if (frames != 0 && is_departing(channel) && must_retain(channel)) request_ack(engine, channel);
  return send_ack(engine, channel) || confirmed || chunked || frames != 0;
}

// Runs each layer's regular check.
void check_health(Engine& engine, Channel& channel) {
  if (!channel.bulk.forbidden.empty()) end_forbidden(engine, channel);
  expire_kept(engine, channel);
  if (channel.ended) return;
  check_blocked_peer(engine, channel);
  if (channel.ended) return;
  check_own_credit(engine, channel);
  check_ack_timer(engine, channel);
  if (channel.stream.primary != nullptr && channel.stream.lossless) {
    if (channel.bulk.gpu.sweep_at != never) sweep_mappings(engine, channel);
    if (!channel.rma.underway.empty()) check_bounces(engine, channel);
    if (channel.ended) return;
  } else {
    if (!channel.rma.serving.empty()) may_writes_land(engine, channel);
    request_lease(engine, channel);
  }
  check_health(engine, channel,
               {.transfers = !channel.tag.receiving.empty() || !channel.tag.stash.fetches.empty() ||
                             has_rma(channel),
                .writes_land_until = writes_land_until(channel)});
}

}  // namespace

bool expects_work(const Channel& channel) noexcept {
  const Op* const send = channel.tag.awaiting.last();
  return !channel.stream.lossless || channel.listed() || has_rma(channel) ||
         !channel.tag.receiving.empty() || send == nullptr || !is_pushed_whole(*send);
}

bool pump(Engine& engine, Channel& channel) {
  if (is_departing(channel) && try_to_leave(engine, channel)) return true;
  bool worked = channel.needs_health_check;
  if (channel.needs_health_check) check_health(engine, channel);
  if (!channel.wireup.qp_requests.empty()) send_qp_exchange(engine, channel);
  if (channel.stream.primary == nullptr) return worked;
  const Reply::Fin fin = advance_fin(channel);
  worked |= send_what_waits(engine, channel, fin);
  if (fin == Reply::Fin::rides && !engine.in_progress) engine.flush_rails();
  if (has_more(channel)) engine.schedule(channel);
  return worked;
}

}  // namespace polyrail::engine
