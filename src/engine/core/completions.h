// How an op ends, and how the application takes its completion.
#pragma once

#include <span>

#include "engine/core/engine.h"

namespace polyrail::engine {

void complete_rare(Engine& engine, Op& op) noexcept;

// Queues the completion, or frees the op if nobody wants to hear.
inline void publish(Engine& engine, Op& op) noexcept {
  assert(!op.Hook<Owned>::listed());
  if (op.report == Report::always ||
      (op.report == Report::failure && op.result.status != Status::ok)) {
    op.state = State::completed;
    engine.completions.push(op);
  } else {
    engine.ops.release(op);
  }
}

// The op must be in no list of ops, and nothing may touch its buffer again.
inline void complete(Engine& engine, Op& op, Status status) noexcept {
  if (op.notice == Notice::none) [[likely]]
    op.result.status = status;
  if (status != Status::ok && status != Status::truncated) [[unlikely]]
    op.result.bytes = 0;
  if (op.has_extras || op.notice != Notice::none) [[unlikely]] {
    complete_rare(engine, op);
  } else {
    publish(engine, op);
  }
}

// Takes the next place in the output array, which has room.
[[gnu::always_inline]] inline Completion& next_output(Engine& engine) noexcept {
  --engine.output_room;
  return *engine.output_next++;
}

// Completes an op that has succeeded, has no extras, and is in no list. If the application is
// polling and nothing is queued, or waits for this op, the result goes straight to it.
[[gnu::always_inline]] inline void complete_with(Engine& engine, Op& op,
                                                 const Completion& result) noexcept {
  assert(result.status == Status::ok);
  if (op.report != Report::always) [[unlikely]] {
    engine.ops.release_plain(op);
  } else if (engine.output_room != 0 && engine.completions.empty()) [[likely]] {
    assign(next_output(engine), result);
    engine.ops.release_plain(op);
  } else if (op.id() == engine.awaited) {
    assign(*engine.output_next, result);
    engine.awaited = 0;
    engine.ops.release_plain(op);
  } else {
    assign(op.result, result);
    publish(engine, op);
  }
}

// Reports `unfenced` now. The op goes on, and its real end is reported as Operation::quiet.
void complete_unfenced(Engine& engine, Op& op) noexcept;

void taken_rare(Engine& engine, Op& op) noexcept;

// `op` is in the completion queue.
inline void take_completion(Engine& engine, Op& op, Completion& out) noexcept {
  engine.completions.remove(op);
  assign(out, op.result);  // wider loads would wait for the stores that have just made it
  if (op.notice == Notice::none) [[likely]] {
    engine.ops.release(op);
  } else {
    taken_rare(engine, op);
  }
}

// Moves queued completions to the output array in mid-pass, since no message may go straight there
// before them. It stops at one whose taking has consequences.
inline void make_way(Engine& engine) noexcept {
  Completion* out = engine.output_next;
  Completion* const end = out + engine.output_room;
  engine.completions.pop_while(
      [&](const Op& op) { return out != end && op.notice == Notice::none && !op.has_extras; },
      [&](Op& op) {
        std::memcpy(static_cast<void*>(out++), &op.result, offsetof(Completion, reserved));
        engine.ops.release_plain(op);
      });
  engine.output_next = out;
  engine.output_room = static_cast<std::size_t>(end - out);
}

// Moves queued completions to the output array until it is full. Returns how many more it has room
// for.
std::size_t fill_output(Engine& engine) noexcept;

// Lets the passes that follow put completions straight into `out`, until close_output(). Returns
// how many it has room for after those that were queued.
[[gnu::always_inline]] inline std::size_t open_output(Engine& engine,
                                                      std::span<Completion> out) noexcept {
  engine.output_next = out.data();
  engine.output_room = engine.output_size = out.size();
  return engine.completions.empty() ? out.size() : fill_output(engine);
}

// Returns how many completions the output array holds.
[[gnu::always_inline]] inline std::uint32_t close_output(Engine& engine) noexcept {
  if (!engine.completions.empty()) fill_output(engine);
  return static_cast<std::uint32_t>(engine.output_size - std::exchange(engine.output_room, 0));
}

// Lets the passes that follow put the op's completion straight into `out`, until stop_awaiting().
inline void await_into(Engine& engine, const Op& op, Completion& out) noexcept {
  assert(engine.output_room == 0);
  engine.awaited = op.id();
  engine.output_next = &out;
}
inline void stop_awaiting(Engine& engine) noexcept { engine.awaited = 0; }

inline bool has_completion(const Op& op) noexcept {
  return op.state == State::completed || op.notice == Notice::queued;
}

// The op that a Request names, if the application may still hear of it.
inline Op* find_request(const Engine& engine, std::uint64_t id) noexcept {
  Op* const op = engine.ops.find(id);
  if (op == nullptr) return nullptr;
  const bool peers = op->state == State::unexpected || op->state == State::claimed ||
                     op->state == State::stashing || op->state == State::keeping ||
                     op->state == State::serving || op->state == State::assisting;
  return peers ? nullptr : op;
}

}  // namespace polyrail::engine
