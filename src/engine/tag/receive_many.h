// A buffer that takes one message after another. Each gets a receive of its own, carved from the
// buffer's free end, and the buffer is released after the last of them.
#pragma once

#include <algorithm>

#include "base/bytes.h"
#include "engine/core/completions.h"
#include "engine/core/engine.h"

namespace polyrail::engine {

// Makes the receive a buffer for many messages. Its `result.bytes` counts how much is used.
inline void make_many(Op& receive, std::size_t min_free) noexcept {
  receive.min_free = min_free;
  receive.has_extras = true;
  receive.result.operation = Operation::release;
}

inline bool is_used_up(const Op& many) noexcept {
  return many.capacity - many.result.bytes < many.min_free;
}

// Makes a receive for one message from the buffer's free end. Returns null if the message is better
// off in a fresh buffer: a message is truncated only in an unused one.
inline Op* carve(Engine& engine, Op& many, std::size_t length) {
  const std::size_t used = many.result.bytes;
  if (used != 0 && length > many.capacity - used) return nullptr;
  std::unique_ptr<GpuSide> gpu;
  if (many.gpu) gpu = side_for(many.gpu->use);
  Op& part = engine.ops.acquire();
  part.take_gpu(std::move(gpu));
  part.base = many.base + used;
  part.capacity = std::min(length, many.capacity - used);
  part.result = {
      .operation = Operation::receive, .context = many.result.context, .buffer = part.base};
  part.report = many.report;
  part.state = State::receiving;
  part.parent = &many;
  part.has_extras = true;
  ++many.children;
  // An empty message takes room too, or one buffer would take completions without limit.
  many.result.bytes =
      std::min(round_up(used + std::max<std::size_t>(part.capacity, 1), 8), many.capacity);
  return &part;
}

// Ends a buffer that is in no list. Its release is published after the last of its receives.
inline void retire(Engine& engine, Op& many, Status status) noexcept {
  many.result.status = status;
  many.report = Report::always;
  many.state = State::retired;
  many.gpu.reset();
  if (many.children == 0) publish(engine, many);
}

}  // namespace polyrail::engine
