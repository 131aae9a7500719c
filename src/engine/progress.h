// The pass that drives an engine: polls the rails, then sends what waits.
#pragma once

#include "engine/core/engine.h"
#include "engine/dispatch.h"

namespace polyrail::engine {

inline constexpr std::size_t any_number = PTRDIFF_MAX;  // of messages

// Both are steps of progress(), and return whether anything happened.
bool pump_all(Engine& engine) noexcept;
bool finish_progress(Engine& engine) noexcept;

// Polls the rails and does the work that results. `messages` is how many matched messages the
// caller can use: the rest stay in the rails, which is cheaper than storing them as unexpected.
// Returns whether anything happened.
[[gnu::always_inline]] inline bool progress(Engine& engine, std::size_t messages) noexcept {
  assert(!engine.in_progress);
  engine.in_progress = true;
  engine.budget = static_cast<std::ptrdiff_t>(messages);
  bool worked = false;
  if (!engine.poll_set.flags.empty()) {
    Dispatch sink(engine);
    worked = rail::poll_flagged(engine.poll_set, sink);
  }
  worked |= rail::poll_rings(engine.poll_set, [&](rail::Rings& rings, std::uint64_t word) {
    read_ring(engine, rings, word);
  });
  engine.deferred = false;
  if (engine.attention) worked |= finish_progress(engine);
  engine.in_progress = false;
  return worked;
}

// Sends what posting has queued.
inline void settle(Engine& engine) noexcept {
  if (!engine.ready_list.empty()) [[unlikely]]
    pump_all(engine);
}

// Ends the small messages that wait only for their copies. Call it before leaving a peer.
void finish_gpu_messages(Engine& engine) noexcept;

// Does what is due at engine.now. Call progress() first, so that what has arrived is not taken for
// silence, and again afterwards.
void run_timers(Engine& engine) noexcept;
[[nodiscard]] Time next_deadline(const Engine& engine) noexcept;

}  // namespace polyrail::engine
