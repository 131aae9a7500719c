#include "engine/progress.h"

#include <algorithm>

#include "engine/bulk/copying.h"
#include "engine/bulk/gpu_waiting.h"
#include "engine/bulk/quiesce.h"
#include "engine/core/confine.h"
#include "engine/pump.h"
#include "engine/rma/revocation.h"
#include "engine/stream/primary.h"
#include "engine/tag/gpu_eager.h"
#include "engine/tag/unexpected.h"
#include "engine/wireup/accept.h"

namespace polyrail::engine {

namespace {

// The short copies that start in one pass share a call of the driver.
bool pump_with_gpu(Engine& engine) noexcept {
  const device::Merging merging(*engine.options.copier);
  const bool worked = advance_gpu(engine);
  return (!engine.ready_list.empty() && pump_all(engine)) || worked;
}

}  // namespace

[[gnu::noinline]] bool finish_progress(Engine& engine) noexcept {
  bool worked = engine.bulk.gpu.awaited ? pump_with_gpu(engine)
                                        : !engine.ready_list.empty() && pump_all(engine);
  // Copying follows the pump, so that the peer learns where to help before we start to copy.
  if (!engine.bulk.copying.empty()) {
    worked |= copy_a_piece(engine);
    settle(engine);
  }
  engine.flush_rails();
  if (engine.ended) [[unlikely]]
    engine.free_ended_channels();
  engine.attention =
      !engine.ready_list.empty() || !engine.bulk.copying.empty() || engine.bulk.gpu.awaited;
  engine.deferred = engine.attention;
  return worked;
}

[[gnu::noinline]] bool pump_all(Engine& engine) noexcept {
  List<Channel, Working> batch;
  batch.take_all(engine.ready_list);
  bool worked = false;
  while (Channel* const channel = batch.pop()) {
    confined(engine, *channel, [&] { worked |= pump(engine, *channel); });
    worked |= channel->ended;
    engine.deferred |= expects_work(*channel);
  }
  return worked;
}

void finish_gpu_messages(Engine& engine) noexcept {
  if (!engine.bulk.gpu.awaited) return;
  const HurryingGpuMessages hurrying(engine);
  settle(engine);
}

void run_timers(Engine& engine) noexcept {
  Timers& timers = engine.timers;
  while (!timers.empty() && timers.begin()->first <= engine.now) {
    Channel& channel = *engine.peers.at(timers.begin()->second).channel;
    channel.spare_timer = timers.extract(timers.begin());
    channel.wake_at = never;
    resume_watch(channel);
    engine.request_health_check(channel);
  }
  drop_silent_strangers(engine);
  if (engine.bulk.gpu.check_at <= engine.now) end_gpu_pause(engine);
  if (engine.rma.lease_check_at <= engine.now) check_leases(engine);
  if (engine.bulk.quiesce_check_at <= engine.now) check_quiescing(engine);
  if (engine.tag.trim_at <= engine.now) trim_heap(engine);
}

Time next_deadline(const Engine& engine) noexcept {
  Time next = std::min({engine.bulk.quiesce_check_at, engine.rma.lease_check_at,
                        engine.bulk.gpu.check_at, engine.tag.trim_at});
  if (!engine.timers.empty()) next = std::min(next, engine.timers.begin()->first);
  if (const LinkState* const oldest = engine.wireup.strangers.first())
    next = std::min(next, oldest->wireup.deadline);
  return next;
}

}  // namespace polyrail::engine
