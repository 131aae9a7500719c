#include "engine/stream/primary.h"

#include <algorithm>
#include <tuple>

#include "engine/core/confine.h"
#include "engine/stream/chunk_acks.h"
#include "engine/stream/transmit.h"

namespace polyrail::engine {
namespace {

// Changing links costs the peer some reordering, so it has to gain this much.
constexpr double gain_wanted = 0.75;
constexpr double least_gain = 20e3;
constexpr double harmless_queue = 200e3;

// In a stream, copying a longer message costs more than its rendezvous.
constexpr std::size_t most_eager_bytes = std::size_t{32} << 10U;

// A retained frame must fit whichever link it is sent again on.
std::size_t longest_payload_of(const Engine& engine, const rail::Link& link) {
  std::size_t frame = link.traits.max_frame;
  for (const rail::Rail* const rail : engine.options.rails) {
    const rail::Traits& traits = rail->traits;
    if (!link.traits.lossless && !traits.lossless) frame = std::min(frame, traits.max_frame);
  }
  return frame - wire::max_eager_overhead;
}

// A lower rank is better. Among links that are all silent, there is nothing to gain.
auto rank_of(const Engine& engine, const LinkState& link_state) {
  const bool current = link_state.link == link_state.channel->stream.primary;
  const double queue = static_cast<double>(link_state.stream.estimator.in_flight()) /
                       link_state.stream.estimator.rate(engine.now);
  const double delay = link_state.suspect
                           ? 0
                           : RateEstimator::nanoseconds(link_state.stream.estimator.round_trip()) +
                                 std::max(queue - harmless_queue, 0.0);
  return std::tuple(!link_state.link->traits.lossless, link_state.suspect,
                    engine.now < link_state.trusted_from, !link_state.link->traits.low_latency,
                    current ? (gain_wanted * delay) - least_gain : delay);
}

void send_probe(Engine& engine, Channel& channel, LinkState& link_state) {
  const double quarter_millisecond = link_state.stream.estimator.rate(engine.now) * 250e3;
  if (static_cast<double>(link_state.stream.unprobed) <
          std::clamp(quarter_millisecond, 16384.0, 262144.0) ||
      link_state.stream.estimator.inflight().size() >= wire::max_unconfirmed) {
    return;
  }
  const wire::Chunk probe{.offset = channel.stream.next_out};
  link_state.stream.estimator.make_room();
  if (!send_unnumbered(engine, channel, *link_state.link, wire::Type::probe, 0,
                       std::as_bytes(std::span(&probe, 1)))) {
    return;
  }
  launch(engine, link_state,
         {.chunk = probe, .length = std::exchange(link_state.stream.unprobed, 0), .covered = true});
  choose_primary(engine, channel);
}

}  // namespace

void choose_primary(const Engine& engine, Channel& channel) noexcept {
  LinkState* best = nullptr;
  channel.links.for_each([&](LinkState& link_state) {
    if (!carries_payload(link_state)) return;
    if (best == nullptr || rank_of(engine, link_state) < rank_of(engine, *best)) best = &link_state;
  });
  if (best == nullptr || best->link == channel.stream.primary) return;
  LinkState* const old =
      channel.stream.primary != nullptr ? &state_of(*channel.stream.primary) : nullptr;
  if (old == nullptr || old->suspect || best->link->traits.lossless)
    channel.stream.retention.resend_all();
  if (old != nullptr) old->stream.frames_until = channel.stream.next_out;
  channel.stream.primary = best->link;
  channel.stream.rings = best->link->rings;
  channel.stream.traffic = best->link->traffic;
  channel.stream.lossless = best->link->traits.lossless;
  channel.stream.retains = !channel.stream.lossless;
  const std::size_t longest = longest_payload_of(engine, *best->link);
  channel.stream.eager_limit = std::min(longest, most_eager_bytes);
  // A program that lets sends end unmatched has given up cancelling them.
  channel.stream.lone_limit = std::min<std::uint64_t>(longest, engine.options.fetch_unmatched);
  assert(channel.stream.eager_limit >= short_copy_bytes);
  resume_watch(channel);
}

void take_frames_from(const Engine& engine, LinkState& link_state) noexcept {
  Channel& channel = *link_state.channel;
  if (channel.stream.primary != link_state.link) {
    if (link_state.stream.frames_until &&
        channel.stream.retention.holds_any_before(*link_state.stream.frames_until)) {
      channel.stream.retention.resend_all();
    }
  } else if (link_state.stage != LinkState::Stage::up) {
    drop_primary(channel);
  }
  choose_primary(engine, channel);
  channel.stream.ack_due = true;  // the last one may be lost, and the credit that rode on it
}

// The frame has left, so its sender must not hear of a failure here. Both steps can wait for the
// next frame.
[[gnu::noinline]] void watch_frame(Engine& engine, Channel& channel, std::size_t length) noexcept {
  const auto work = [&] {
    engine.wake(channel, engine.now + brisk_check);
    if (channel.stream.primary->traits.low_latency) {
      channel.stream.needs_watch = false;  // probes would cost every pass the clock
      return;
    }
    LinkState& link_state = state_of(*channel.stream.primary);
    link_state.stream.unprobed += length;
    send_probe(engine, channel, link_state);
  };
  attempt(work, [](Status, const char*) {});
}

}  // namespace polyrail::engine
