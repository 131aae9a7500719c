#include "engine/rma/write_lease.h"

#include <algorithm>

#include "engine/bulk/chunks.h"
#include "engine/core/confine.h"
#include "engine/rma/dispatch.h"
#include "engine/rma/target.h"
#include "engine/stream/primary.h"
#include "engine/stream/transmit.h"
#include "wire/greeting.h"

namespace polyrail::engine {
namespace {

using std::chrono::milliseconds;

// Covers a coarse clock, and the target's next look at a read that its NIC has under way.
constexpr Duration lease_margin = milliseconds(200);
// Either clock may run fast or slow by one part in so many.
constexpr int drift_parts = 64;
// A request may be lost with its link.
constexpr Duration between_requests = milliseconds(100);

template <typename Body>
bool send_timing(Engine& engine, Channel& channel, const Body& body) {
  return send_unnumbered(engine, channel, *channel.stream.primary, Body::type, 0,
                         std::as_bytes(std::span(&body, 1)));
}

bool needs_lease(const Channel& channel) noexcept {
  return channel.rma.lease_in.dropped_chunks || !channel.rma.held.empty();
}

// A grant has to outlast the way of the next, queues included. But every failure has to be
// outwaited, so the term stays within half of the peer timeout unless the network itself is slower.
void adapt_term(const Engine& engine, Channel& channel, Time granted_at) noexcept {
  LeaseOut& lease = channel.rma.lease_out;
  if (granted_at < lease.lengthened_at || granted_at > engine.now) return;
  const Duration round_trip = channel.stream.primary != nullptr
                                  ? state_of(*channel.stream.primary).wireup.round_trip
                                  : Duration{};
  const Duration longest = std::max(engine.options.peer_timeout / 2, 4 * round_trip);
  const Duration wanted = std::min(4 * (engine.now - granted_at), longest);
  if (wanted > lease.term) lease.lengthened_at = engine.now;
  lease.term = std::max(std::clamp(wanted, lease.term - (lease.term / 16), 2 * lease.term),
                        LeaseOut::least_term);
}

}  // namespace

void note_peer_clock(Engine& engine, Channel& channel, std::int64_t reading) {
  channel.rma.lease_out.peer_clock = Time(reading);
  channel.rma.lease_out.peer_clock_at = engine.read_clock();
}

[[gnu::noinline]] void grant_lease(Engine& engine, Channel& channel) {
  if (channel.stream.primary == nullptr || state_of(*channel.stream.primary).suspect ||
      !channel.wireup.reachable)
    return;
  LeaseOut& lease = channel.rma.lease_out;
  const Time now = engine.now;
  const Duration elapsed = now - lease.peer_clock_at;
  const Time least_peer_clock = lease.peer_clock + elapsed - (elapsed / drift_parts);
  const wire::Lease frame{.until = (least_peer_clock + lease.term).count(), .sent = now.count()};
  if (!send_timing(engine, channel, frame)) return engine.schedule(channel);
  lease.renew_at = now + (lease.term / 4);
  lease.over_at =
      std::max(lease.over_at, now + lease.term + (lease.term / drift_parts) + lease_margin);
}

void on_clock(Engine& engine, Channel& channel, const wire::Clock& clock) {
  require(wire::is_possible_clock(clock.now), "it sent an impossible time");
  note_peer_clock(engine, channel, clock.now);
  if (clock.echo > 0) adapt_term(engine, channel, Time(clock.echo));
  // Grants may have queued behind chunks. Chunk acks keep that queue short, even on one link.
  if ((clock.flags & wire::clock_flag::dropped_chunks) != 0 && !channel.stream.lossless)
    begin_striping(channel);
  if ((clock.flags & wire::clock_flag::wants_lease) == 0) return;
  channel.rma.lease_out.renew_at = {};
  engine.schedule(channel);
}

bool may_writes_land(Engine& engine, Channel& channel) {
  if (channel.rma.lease_in.dropped_chunks) return false;
  if (holds_lease(engine, channel)) return true;
  channel.rma.serving.for_each([&](const Op& write) {
    if (!write.transfer || !write.transfer->pulled) return;
    stop_chunks(channel, write);
    channel.rma.lease_in.dropped_chunks = channel.rma.lease_in.has_ever_dropped = true;
  });
  request_lease(engine, channel);
  return false;
}

void request_lease(Engine& engine, Channel& channel) {
  LeaseIn& lease = channel.rma.lease_in;
  if (!needs_lease(channel) || engine.now < lease.next_request_at) return;
  lease.next_request_at = engine.now + between_requests;
  lease.clock_due = true;
  engine.schedule(channel);
}

void on_lease(Engine& engine, Channel& channel, const wire::Lease& lease) {
  LeaseIn& ours = channel.rma.lease_in;
  ours.until = std::max(ours.until, Time(lease.until));
  if (ours.echo == 0) ours.echo = lease.sent;  // the oldest has waited longest
  ours.clock_due = true;
  ours.next_request_at = {};
  engine.schedule(channel);
  if (!needs_lease(channel) || !holds_lease(engine, channel)) return;
  if (std::exchange(ours.dropped_chunks, false)) pull_writes_again(engine, channel);
  take_held_frames(engine, channel);
}

bool send_clock(Engine& engine, Channel& channel) {
  LeaseIn& lease = channel.rma.lease_in;
  const wire::Clock clock{.now = engine.read_clock().count(),
                          .echo = lease.echo,
                          .flags = (needs_lease(channel) ? wire::clock_flag::wants_lease : 0) |
                                   (lease.has_ever_dropped ? wire::clock_flag::dropped_chunks : 0)};
  if (!send_timing(engine, channel, clock)) return false;
  lease.clock_due = false;
  lease.echo = 0;
  return true;
}

}  // namespace polyrail::engine
