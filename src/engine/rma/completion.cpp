#include "engine/rma/completion.h"

#include "engine/bulk/chunks.h"
#include "engine/bulk/copying.h"
#include "engine/bulk/quiesce.h"
#include "engine/core/completions.h"
#include "engine/core/confine.h"
#include "engine/core/losses.h"
#include "engine/rma/bounce.h"
#include "engine/rma/failed_writes.h"
#include "engine/rma/initiator.h"
#include "engine/rma/request.h"
#include "engine/stream/control.h"

namespace polyrail::engine {
namespace {

// Keeps the failure for the first flush that was posted after the RMA op, and has not ended.
[[gnu::noinline]] void keep_for_flush(RmaChannel& state, const RmaOp& rma,
                                      Status failure) noexcept {
  const auto flush = state.failure_before.lower_bound(rma.flushes);
  Status& first = flush != state.failure_before.end() ? flush->second : state.first_failure;
  if (first == Status::ok) first = failure;
}

void book_end(Engine& engine, Channel& channel, const Op& op, Status status) noexcept {
  RmaChannel& state = channel.rma;
  const RmaOp& rma = *op.rma;
  --state.unfinished;
  state.awaited_bytes -= rma.awaited_bytes;
  if (rma.holds_notification) --state.notifications_out;
  note_rma_end(engine, channel, op, status);
  if (op.result.operation == Operation::flush) {
    // A flush that was cancelled leaves what it had to report to the next.
    keep_for_flush(state, rma, state.failure_before.extract(rma.flushes).mapped());
  } else if (status != Status::ok) {
    ++state.tally.failed;
    keep_for_flush(state, rma, status);
  } else if (op.result.operation != Operation::notify) {
    ++state.tally.succeeded[static_cast<std::size_t>(rma.verb)];
  }
  if (has_rma_to_start(channel) || is_departing(channel)) engine.schedule(channel);
}

// Whether bytes that have left may still change the target's memory.
bool may_yet_land(const Op& op) noexcept {
  const RmaOp& rma = *op.rma;
  return op.state == State::requested && rma.verb != wire::Verb::read &&
         (rma.travels_inline || op.transfer->any_left);
}

void abort_direct(Engine& engine, Op& op, Status status) noexcept {
  if (halt_helper(op)) return end_rma(engine, op, status);
  op.state = State::quiescing;
  await_quiet(engine, op, status, quiesce_patience);
}

void abort_requested(Engine& engine, Op& op, Status status) {
  Channel& channel = *op.channel;
  RmaOp& rma = *op.rma;
  if (std::exchange(rma.aborted, true)) return;
  if (!rma.travels_inline) {
    leave<Working>(*op.transfer);
    withdraw_from_links(channel, op);
    post_frame(engine, channel,
               wire::Finish{.request = op.id(), .verdict = wire::verdict_of(Status::cancelled)});
  }
  if (!may_yet_land(op) || take_back(op)) return end_unanswered(engine, op, status);
  leave<Leasing>(rma);
  rma.lease.reset();
  engine.ops.need_transfer(op);
  await_quiet(engine, op, status, quiesce_patience);
}

// The application hears at once, and again when the lease is over.
void outwait_lease(Engine& engine, Op& op, Status status) noexcept {
  op.rma->quiet_at = op.channel->rma.lease_out.over_at;
  complete_unfenced(engine, op);
  const auto wait = [&] {
    engine.ops.need_transfer(op);
    op.state = State::quiescing;
    await_quiet(engine, op, status, {});
  };
  attempt(wait, [&](Status failure, const char*) { op.doubt = failure; });
}

void end_with_channel(Engine& engine, Op& op, Status status) noexcept {
  Channel& channel = *op.channel;
  if (op.state == State::requested && !op.rma->travels_inline) withdraw_from_links(channel, op);
  const bool under_claims = op.state == State::direct || is_fenceable(op);
  if (!under_claims && may_yet_land(op) && !has_peer_gone(status) &&
      engine.now < channel.rma.lease_out.over_at)
    outwait_lease(engine, op, status);
  if (under_claims) {
    abort_direct(engine, op, status);
  } else if (op.state != State::quiescing) {
    end_rma(engine, op, status);
  }
  if (op.state == State::quiescing) {
    note_rma_end(engine, channel, op, status);
    leave<Owned>(op);
    op.channel = nullptr;
  }
}

}  // namespace

[[gnu::noinline, gnu::flatten]] void end_rma(Engine& engine, Op& op, Status status) noexcept {
  leave<Owned>(op);
  if (op.channel != nullptr) book_end(engine, *op.channel, op, status);
  if (engine.closing && status != Status::ok && op.result.operation != Operation::flush) {
    note_undelivered(engine, op.channel, 1, status);
  }
  if (op.parent != nullptr && op.parent->result.status == Status::ok) {
    op.parent->result.status = status;
  }
  Counter* const counter = op.rma->counter;
  complete(engine, op, status);
  count_end(counter, status);
}

void abort_rma(Engine& engine, Op& op, Status status) noexcept {
  if (op.state == State::direct) {
    abort_direct(engine, op, status);
  } else if (op.state == State::requested) {
    confined(engine, *op.channel, [&] { abort_requested(engine, op, status); });
  } else if (op.state != State::quiescing) {
    end_rma(engine, op, status);
  }
}

Status cancel_rma(Engine& engine, Op& op, bool force) noexcept {
  RmaOp& rma = *op.rma;
  if (op.state == State::revoking || op.state == State::quiescing || rma.aborted) {
    return Status::too_late;
  }
  const bool all_left = may_yet_land(op) && (rma.travels_inline || op.transfer->all_left);
  // A write that has been halted, and cannot be finished by a direct copy, has to be aborted.
  if (all_left && !force && !take_back(op) &&
      (rma.bounces || !is_under_claims(op) || op.transfer->claims->is_whole())) {
    return Status::too_late;
  }
  rma.cancelled_after = op.channel->record->untold->rma_ops;
  abort_rma(engine, op, Status::cancelled);
  return Status::ok;
}

// A requested operation is quiet only with its answer, for as long as its channel lasts.
bool end_rma_if_quiet(Engine& engine, Op& op) noexcept {
  if (op.state != State::quiescing) return false;
  if (engine.now < op.rma->quiet_at || !halt_helper(op)) return false;
  end_rma(engine, op, op.transfer->outcome);
  return true;
}

Time writes_land_until(const Channel& channel) noexcept {
  const List<Op, Owned>& underway = channel.rma.underway;
  for (const Op* op = underway.first(); op != nullptr; op = underway.next(*op)) {
    if (may_yet_land(*op)) return channel.rma.lease_out.over_at;
  }
  return {};
}

Status cancel_flush(Engine& engine, const Op& all) {
  if (all.state != State::retired) return Status::too_late;
  engine.ops.for_each_live([&](Op& op) {
    if (op.parent == &all) end_rma(engine, op, Status::cancelled);
  });
  return Status::ok;
}

void end_all_rma(Engine& engine, Channel& channel, Status status) noexcept {
  RmaChannel& state = channel.rma;
  // An unfinished flush behind all else is about to report the failure.
  const bool flushed = state.ends_in_flush && state.failure_before.contains(state.flushes - 1);
  if (state.first_failure == Status::ok && state.unfinished != 0) state.first_failure = status;
  for (List<Op, Owned>* const list : {&state.underway, &state.pending}) {
    while (!list->empty()) end_with_channel(engine, *list->first(), status);
  }
  if (engine.rma.unflushed_failure == Status::ok)
    engine.rma.unflushed_failure = state.first_failure;
  if (!flushed) channel.record->untold->unflushed = state.first_failure;
}

}  // namespace polyrail::engine
