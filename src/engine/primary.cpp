#include "engine/primary.h"

#include <algorithm>
#include <tuple>

#include "engine/receipts.h"
#include "engine/transmit.h"

namespace polyrail::engine {
namespace {

// Changing links costs the peer some reordering, so it has to gain this much.
constexpr double gain_wanted = 0.75;
constexpr double least_gain = 20e3;
constexpr double harmless_queue = 200e3;

// A retained frame must fit whichever link it is sent again on.
std::size_t eager_limit_of(const Engine& engine, const rail::Link& link) {
  std::size_t frame = link.traits.max_frame;
  for (const rail::Rail* const rail : engine.options.rails) {
    const rail::Traits traits = rail->traits();
    if (!link.traits.lossless && !traits.lossless) frame = std::min(frame, traits.max_frame);
  }
  return frame - wire::max_eager_overhead;
}

// Lower is better. Among links that are all silent, there is nothing to gain.
auto rank_of(const Engine& engine, const Port& port) {
  const bool current = port.link == port.channel->primary;
  const double queue = static_cast<double>(port.gauge.in_flight()) / port.gauge.rate(engine.now);
  const double delay = port.suspect ? 0
                                    : Gauge::nanoseconds(port.gauge.round_trip) +
                                          std::max(queue - harmless_queue, 0.0);
  return std::tuple(!port.link->traits.lossless, port.suspect, engine.now < port.trusted_from,
                    !is_rdma(port), current ? (gain_wanted * delay) - least_gain : delay);
}

void send_mark(Engine& engine, Channel& channel, Port& port) {
  const double quarter_millisecond = port.gauge.rate(engine.now) * 250e3;
  if (static_cast<double>(port.unmarked) < std::clamp(quarter_millisecond, 16384.0, 262144.0) ||
      port.gauge.flights.size() >= wire::max_unconfirmed) {
    return;
  }
  const wire::Chunk mark{.offset = channel.next_out};
  port.gauge.make_room();
  if (!send_unnumbered(engine, channel, *port.link, wire::Type::mark, 0,
                       std::as_bytes(std::span(&mark, 1)))) {
    return;
  }
  launch(engine, port, {.chunk = mark, .length = std::exchange(port.unmarked, 0), .covered = true});
  choose_primary(engine, channel);
}

}  // namespace

void choose_primary(const Engine& engine, Channel& channel) noexcept {
  Port* best = nullptr;
  channel.ports.for_each([&](Port& port) {
    if (!carries_payload(port)) return;
    if (best == nullptr || rank_of(engine, port) < rank_of(engine, *best)) best = &port;
  });
  if (best == nullptr || best->link == channel.primary) return;
  Port* const old = channel.primary != nullptr ? &port_of(*channel.primary) : nullptr;
  if (old == nullptr || old->suspect || best->link->traits.lossless) channel.retention.resend_all();
  if (old != nullptr) old->frames_until = channel.next_out;
  channel.primary = best->link;
  channel.rings = best->link->rings;
  channel.traffic = best->link->traffic;
  channel.lossless = best->link->traits.lossless;
  channel.by_rdma = is_rdma(*best);
  channel.eager_limit = eager_limit_of(engine, *best->link);
}

void take_frames_from(const Engine& engine, Port& port) noexcept {
  Channel& channel = *port.channel;
  if (channel.primary != port.link) {
    if (port.frames_until && channel.retention.holds_any_before(*port.frames_until)) {
      channel.retention.resend_all();
    }
  } else if (port.stage != Port::Stage::up) {
    channel.primary = nullptr;
    channel.by_rdma = false;
  }
  choose_primary(engine, channel);
  channel.ack_due = true;  // the last one may be lost, and the credit that rode on it
}

// The frame has left, so its sender must not hear of a failure here. Both steps can wait for the
// next frame.
void count_frame(Engine& engine, Channel& channel, std::size_t length) noexcept {
  Port& port = port_of(*channel.primary);
  port.unmarked += channel.by_rdma ? 0 : length;
  const auto work = [&] {
    engine.wake(channel, engine.now + brisk_check);
    // Timing marks would cost every pass the clock, which is much beside RDMA's latency.
    if (!channel.by_rdma) send_mark(engine, channel, port);
  };
  attempt(work, [](Status, const char*) {});
}

}  // namespace polyrail::engine
