// Operations that wait for a GPU. It wakes nobody, so they are polled: in every pass, and by a
// timer once the endpoint sleeps.
#pragma once

#include <new>

#include "engine/core/engine.h"

namespace polyrail::engine {

// Runs `work`, which calls the copier, and gives the status of what it throws.
template <typename Work>
Status on_gpu(Engine& engine, Work work) noexcept {
  try {
    work(*engine.options.copier);
    return Status::ok;
  } catch (const Error& error) {
    engine.options.copier->report(error);
    return error.status();
  } catch (const std::bad_alloc&) {
    return Status::out_of_resources;
  }
}

// Sees to it that another pass follows soon.
void await_gpu(Engine& engine) noexcept;
// Does what await_gpu() does, after copies were added.
void await_copies(Engine& engine) noexcept;
void wait_for(Engine& engine, GpuSide& side, GpuSide::Wait wait) noexcept;
// Ends the op in the next pass, which is safe from anywhere.
void fail_soon(Engine& engine, GpuSide& side, Status failure) noexcept;

// Gives ok once the op's stream has come far enough, busy until then, or a failure. With ok, an op
// on host memory has ceased to have a GPU side.
Status pass_stream(Engine& engine, Op& op) noexcept;

// Returns whether a transfer's copies should start in a later pass. Short ones do while the GPU has
// enough of their kind to go on with, and are then merged with those that have come meanwhile.
bool waits_to_merge(Engine& engine, const GpuSide& side, device::Way way,
                    std::uint64_t bytes) noexcept;

// Counts a call of the application's. One that posts a long burst has to make a pass now and then,
// or the GPU would idle until the service thread came, and the two would contend for the endpoint.
inline bool is_gpu_pass_due(Engine& engine) noexcept {
  constexpr std::uint32_t calls_per_pass = 32;
  GpuWork& gpu = engine.bulk.gpu;
  return gpu.awaited && ++gpu.calls_since_pass >= calls_per_pass;
}

// Returns whether the caller should go on polling.
bool advance_gpu(Engine& engine) noexcept;
// Ends the waiting receives that hold a message, and so belong to no channel.
void cancel_unfilled(Engine& engine) noexcept;

// The timer has run out, and the pass that follows looks at the GPU.
inline void end_gpu_pause(Engine& engine) noexcept { engine.bulk.gpu.check_at = never; }

}  // namespace polyrail::engine
