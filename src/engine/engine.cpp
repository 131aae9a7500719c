#include "engine/engine.h"

#include <algorithm>

#include "engine/direct.h"
#include "engine/fencing.h"
#include "engine/gpu_waiting.h"
#include "engine/guard.h"
#include "engine/handshake.h"
#include "engine/pump.h"
#include "engine/revoking.h"
#include "engine/strangers.h"
#include "engine/unmatched.h"

namespace polyrail::engine {

Engine::Engine(Options given, const Log& given_log, memory::RegionTable& given_regions)
    : options(std::move(given)),
      log(given_log),
      regions(given_regions),
      imports(options.card.identity) {}

[[gnu::noinline]] bool Engine::finish_pass() noexcept {
  bool worked = gpu.awaited && advance_gpu(*this);
  worked |= !restless.empty() && pump_all();
  // After the pump, so that the peer learns where to help before we start to copy.
  if (!copying.empty()) {
    worked |= copy_a_piece(*this);
    settle();
  }
  if (holding) {
    holding = gpu.awaited;
    for (rail::Rail* const rail : options.rails) rail->flush();
  }
  if (ended) [[unlikely]]
    bury();
  return worked;
}

[[gnu::noinline]] bool Engine::pump_all() noexcept {
  List<Channel, Working> turn;
  turn.take_all(restless);
  // Whoever began the copies that are under way has called for the service thread already. In a
  // stream of them, its further looks would only take time from the copying.
  const bool streaming = !copying.empty();
  bool worked = false;
  while (Channel* const channel = turn.pop()) {
    guarded(*this, *channel, [&] { worked |= pump(*this, *channel); });
    worked |= channel->ended;
  }
  deferred |= !streaming || !restless.empty();
  return worked;
}

// One at a time: destroying the chain from its head would recurse.
void Engine::bury() noexcept {
  while (ended) ended = std::move(ended->next_ended);
}

void Engine::wake(Channel& channel, Time at) {
  if (at >= channel.wake_at || channel.ended) return;
  Timers::node_type timer = channel.wake_at != never
                                ? timers.extract({channel.wake_at, channel.peer.index})
                                : std::move(channel.spare_timer);
  if (timer) {
    timer.value().first = at;
    timers.insert(std::move(timer));
  } else {
    timers.emplace(at, channel.peer.index);
  }
  channel.wake_at = at;
}

void Engine::run_timers() noexcept {
  while (!timers.empty() && timers.begin()->first <= now) {
    Channel& channel = *peers.at(timers.begin()->second).channel;
    channel.spare_timer = timers.extract(timers.begin());
    channel.wake_at = never;
    channel.needs_tending = true;
    stir(channel);
  }
  drop_silent_strangers(*this);
  if (gpu.check_at <= now) gpu.check_at = never;  // the pass that follows looks
  if (lease_check_at <= now) check_leases(*this);
  if (fence_check_at <= now) check_fences(*this);
  if (trim_at <= now) trim_heap(*this);
}

Time Engine::next_deadline() const noexcept {
  Time next = std::min({fence_check_at, lease_check_at, gpu.check_at, trim_at});
  if (!timers.empty()) next = std::min(next, timers.begin()->first);
  if (const Port* const oldest = strangers.first()) next = std::min(next, oldest->deadline);
  return next;
}

}  // namespace polyrail::engine
