#include "engine/bulk/gpu_waiting.h"

#include <algorithm>

#include "engine/core/confine.h"
#include "engine/core/protocol.h"

namespace polyrail::engine {
namespace {

using Wait = GpuSide::Wait;

constexpr Duration quickest_gpu_check = std::chrono::microseconds(50);
constexpr Duration slowest_gpu_check = std::chrono::milliseconds(1);
// A copy of ours is polled for, as one by the CPU would keep the core, unless it is held up.
constexpr Duration longest_gpu_spin = std::chrono::milliseconds(10);

// The next two functions give busy if the op waits on, and ok if they have dealt with it.
Status end_if_copied(Engine& engine, Op& op) {
  bool done = false;
  const Status status = on_gpu(engine, [&](device::Copier&) { done = op.gpu->copies->done(); });
  if (status != Status::ok) return status;
  if (!done) return Status::busy;
  if (op.gpu->wait == Wait::to_land) {
    op.protocol->landed(engine, op);
    return Status::ok;
  }
  // A peer that has left may have reused the memory. The end of its link ends the op.
  if (!op.channel->stream.primary->gpu_path->is_open()) return Status::busy;
  op.protocol->crossed(engine, op);
  return Status::ok;
}

// The op has a channel, as all have but those that wait to be filled.
Status advance_side(Engine& engine, Op& op) {
  switch (op.gpu->wait) {
    case Wait::to_begin:
      return op.protocol->resume_on_gpu(engine, op);
    case Wait::to_report:
      return op.gpu->failure;
    default:
      return end_if_copied(engine, op);
  }
}

}  // namespace

void await_gpu(Engine& engine) noexcept {
  GpuWork& gpu = engine.bulk.gpu;
  gpu.awaited = engine.attention = engine.deferred = true;
  const Duration pause =
      std::clamp((engine.now - gpu.active_at) / 8, quickest_gpu_check, slowest_gpu_check);
  gpu.check_at = std::min(gpu.check_at, engine.now + pause);
}

void await_copies(Engine& engine) noexcept {
  engine.bulk.gpu.active_at = engine.now;
  await_gpu(engine);
}

void wait_for(Engine& engine, GpuSide& side, Wait wait) noexcept {
  side.wait = wait;
  engine.bulk.gpu.waiting.include(side);
  await_copies(engine);
}

void fail_soon(Engine& engine, GpuSide& side, Status failure) noexcept {
  side.failure = failure;
  wait_for(engine, side, Wait::to_report);
}

Status pass_stream(Engine& engine, Op& op) noexcept {
  if (!op.gpu) return Status::ok;
  std::shared_ptr<device::Marker>& after = op.gpu->use.after;
  bool passed = !after;
  if (after) {
    const Status status = on_gpu(engine, [&](device::Copier&) { passed = after->passed(); });
    if (status != Status::ok) return status;
  }
  if (!passed) {
    if (!std::exchange(op.gpu->held_up, true)) engine.bulk.gpu.active_at = engine.now;
    await_gpu(engine);
    return Status::busy;
  }
  after.reset();
  if (!op.gpu->use.placement) op.gpu.reset();
  return Status::ok;
}

bool waits_to_merge(Engine& engine, const GpuSide& side, device::Way way,
                    std::uint64_t bytes) noexcept {
  if (bytes >= device::long_piece ||
      !engine.options.copier->is_backed_up(way, side.use.placement->device)) {
    return false;
  }
  await_gpu(engine);
  return true;
}

bool advance_gpu(Engine& engine) noexcept {
  GpuWork& gpu = engine.bulk.gpu;
  device::Copier& copier = *engine.options.copier;
  gpu.awaited = false;
  gpu.calls_since_pass = 0;
  bool worked = copier.poll();
  List<GpuSide, Working> turn;
  turn.take_all(gpu.waiting);
  while (GpuSide* const side = turn.pop()) {
    Op& op = *side->op;
    Status status = Status::ok;
    if (op.channel == nullptr) {
      status = op.protocol->resume_on_gpu(engine, op);
    } else {
      confined(engine, *op.channel, [&] { status = advance_side(engine, op); });
    }
    if (status == Status::busy) {
      gpu.waiting.include(*side);
    } else if (status != Status::ok) {
      op.protocol->fail(engine, op, status);
    }
    worked |= status != Status::busy;
  }
  if (worked) gpu.active_at = engine.now;
  const bool copying = copier.busy();
  if (copying || !gpu.waiting.empty()) await_gpu(engine);
  return worked || (copying && engine.now - gpu.active_at < longest_gpu_spin);
}

void cancel_unfilled(Engine& engine) noexcept {
  engine.bulk.gpu.waiting.for_each([&](GpuSide& side) {
    if (side.wait == Wait::to_fill) side.op->protocol->fail(engine, *side.op, Status::cancelled);
  });
}

}  // namespace polyrail::engine
