// How an op ends, and how the application takes its completion.
#pragma once

#include <span>

#include "engine/engine.h"

namespace polyrail::engine {

void complete_rare(Engine& engine, Op& op) noexcept;

// Queues the completion, or frees the op if nobody wants to hear.
inline void publish(Engine& engine, Op& op) noexcept {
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

// Reports `unfenced` now. The op goes on, and its real end is reported as Operation::quiet.
void complete_unfenced(Engine& engine, Op& op) noexcept;

void taken_rare(Engine& engine, Op& op) noexcept;

// `op` is in the completion queue.
inline void take_completion(Engine& engine, Op& op, Completion& out) noexcept {
  leave<InOrder>(op);
  out = op.result;
  if (op.notice == Notice::none) [[likely]] {
    engine.ops.release(op);
  } else {
    taken_rare(engine, op);
  }
}

// Lets the passes that follow put completions straight into `out`, until close_tray().
inline void open_tray(Engine& engine, std::span<Completion> out) noexcept {
  engine.tray = engine.tray_next = out.data();
  engine.tray_end = out.data() + out.size();
}

// Moves queued completions to the tray in mid-pass, since no message may go straight there before
// them. It stops at one whose taking has consequences.
inline void make_way(Engine& engine) noexcept {
  while (engine.tray_next != engine.tray_end && !engine.completions.empty() &&
         engine.completions.first()->notice == Notice::none) {
    take_completion(engine, *engine.completions.first(), *engine.tray_next++);
  }
}

// Fills the tray up from the queue, and returns how many it holds.
[[gnu::always_inline]] inline std::uint32_t close_tray(Engine& engine) noexcept {
  Completion* next = engine.tray_next;
  for (; !engine.completions.empty() && next != engine.tray_end; ++next) {
    take_completion(engine, *engine.completions.first(), *next);
  }
  const auto count = static_cast<std::uint32_t>(next - engine.tray);
  engine.tray = engine.tray_next = engine.tray_end = nullptr;
  return count;
}

inline bool has_completion(const Op& op) noexcept {
  return op.state == State::completed || op.notice == Notice::queued;
}

// The op that a Request names, if the application may still hear of it.
inline Op* find_request(const Engine& engine, std::uint64_t id) noexcept {
  Op* const op = engine.ops.find(id);
  if (op == nullptr) return nullptr;
  const bool peers = op->state == State::unmatched || op->state == State::claimed ||
                     op->state == State::stashing || op->state == State::serving ||
                     op->state == State::helping;
  return peers ? nullptr : op;
}

}  // namespace polyrail::engine
