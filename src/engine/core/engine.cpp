#include "engine/core/engine.h"

#include "engine/core/upcalls.h"

namespace polyrail::engine {

Engine::Engine(Options given, const Log& given_log, memory::RegionTable& given_regions)
    : options(std::move(given)),
      log(given_log),
      regions(given_regions),
      rma{.imports = ImportTable(options.info.identity)} {
  for (rail::Rail* const rail : options.rails) rail->needs_poll.join(poll_set);
}

Engine::~Engine() {
  for (rail::Rail* const rail : options.rails) rail->needs_poll.leave();
  free_ended_channels();
}

// Unexpected messages are the peers' doing, and so do not count against the application's limit.
[[gnu::noinline]] bool Engine::grow_ops() {
  if (ops.capacity() - count_unexpected_ops(*this) >= options.max_operations) return false;
  ops.reserve();
  return true;
}

// One at a time: destroying the chain from its head would recurse.
void Engine::free_ended_channels() noexcept {
  while (ended) ended = std::move(ended->next_ended);
}

[[gnu::noinline]] void Engine::set_timer(Channel& channel, Time at) {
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

}  // namespace polyrail::engine
