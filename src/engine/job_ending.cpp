#include "engine/job_ending.h"

#include "engine/asking.h"
#include "engine/bulk.h"
#include "engine/completions.h"
#include "engine/ending.h"
#include "engine/failed_writes.h"
#include "engine/fencing.h"
#include "engine/guard.h"
#include "engine/long_frames.h"

namespace polyrail::engine {
namespace {

// For the first flush that was posted after the job, and has not ended.
void keep_for_flush(OneSided& state, const Job& job, Status failure) noexcept {
  const auto flush = state.failure_before.lower_bound(job.flushes);
  Status& first = flush != state.failure_before.end() ? flush->second : state.first_failure;
  if (first == Status::ok) first = failure;
}

void book_end(Engine& engine, Channel& channel, const Op& op, Status status) noexcept {
  OneSided& state = channel.one_sided;
  const Job& job = *op.job;
  --state.unfinished;
  if (job.holds_note) --state.notes_out;
  note_job_end(engine, channel, op, status);
  if (op.result.operation == Operation::flush) {
    // One that was cancelled leaves what it had to report to the next.
    keep_for_flush(state, job, state.failure_before.extract(job.flushes).mapped());
  } else if (status != Status::ok) {
    ++state.tally.failed;
    keep_for_flush(state, job, status);
  } else if (job.import) {
    ++state.tally.succeeded[static_cast<std::size_t>(job.verb)];
  }
  if (state.unfinished != 0 || is_departing(channel)) engine.stir(channel);
}

// Whether bytes that have left may still change the target's memory.
bool may_yet_land(const Op& op) noexcept {
  const Job& job = *op.job;
  return op.state == State::asked && job.verb != wire::Verb::read &&
         (job.travels_inline || op.transfer->any_left);
}

void abort_reaching(Engine& engine, Op& op, Status status) noexcept {
  rail::Lead* const lead = op.job->lead.get();
  if (lead != nullptr) lead->halt();
  if (lead == nullptr || lead->quiet()) return end_job(engine, op, status);
  op.state = State::fencing;
  await_quiet(engine, op, status, fence_patience);
}

void abort_asked(Engine& engine, Op& op, Status status) {
  Channel& channel = *op.channel;
  Job& job = *op.job;
  if (std::exchange(job.aborted, true)) return;
  if (!job.travels_inline) {
    leave<Working>(*op.transfer);
    withdraw_from_links(engine, channel, op);
    post_frame(engine, channel,
               wire::Finish{.request = op.id(), .verdict = wire::verdict_of(Status::cancelled)});
  }
  if (!may_yet_land(op)) return end_unanswered(engine, op, status);
  leave<Leasing>(job);
  job.lease.reset();
  op.need_transfer();
  await_quiet(engine, op, status, fence_patience);
}

// The application hears at once, and again when the lease is over.
void outwait_lease(Engine& engine, Op& op, Status status) noexcept {
  op.job->quiet_at = op.channel->lease_out.over_at;
  complete_unfenced(engine, op);
  const auto wait = [&] {
    op.need_transfer();
    op.state = State::fencing;
    await_quiet(engine, op, status, {});
  };
  attempt(wait, [&](Status failure, const char*) { op.doubt = failure; });
}

void end_with_channel(Engine& engine, Op& op, Status status) noexcept {
  Channel& channel = *op.channel;
  if (op.state == State::asked && !op.job->travels_inline) withdraw_from_links(engine, channel, op);
  if (may_yet_land(op) && !has_peer_gone(status) && engine.now < channel.lease_out.over_at)
    outwait_lease(engine, op, status);
  if (op.state == State::reaching) {
    abort_reaching(engine, op, status);
  } else if (op.state != State::fencing) {
    end_job(engine, op, status);
  }
  if (op.state == State::fencing) {
    note_job_end(engine, channel, op, status);
    leave<Owned>(op);
    op.channel = nullptr;
  }
}

}  // namespace

void end_job(Engine& engine, Op& op, Status status) noexcept {
  leave<Owned>(op);
  if (op.channel != nullptr) book_end(engine, *op.channel, op, status);
  if (engine.closing && status != Status::ok && op.result.operation != Operation::flush) {
    note_undelivered(engine, op.channel, 1, status);
  }
  if (op.parent != nullptr && op.parent->result.status == Status::ok) {
    op.parent->result.status = status;
  }
  Counter* const counter = op.job->counter;
  complete(engine, op, status);
  count_end(counter, status);
}

void abort_job(Engine& engine, Op& op, Status status) noexcept {
  if (op.state == State::reaching) {
    abort_reaching(engine, op, status);
  } else if (op.state == State::asked) {
    guarded(engine, *op.channel, [&] { abort_asked(engine, op, status); });
  } else if (op.state != State::fencing) {
    end_job(engine, op, status);
  }
}

Status cancel_job(Engine& engine, Op& op, bool force) noexcept {
  Job& job = *op.job;
  if (op.state == State::revoking || op.state == State::fencing || job.aborted) {
    return Status::too_late;
  }
  const bool all_left = may_yet_land(op) && (job.travels_inline || op.transfer->all_left);
  if (all_left && !force) return Status::too_late;
  job.cancelled_after = op.channel->record->untold->jobs;
  abort_job(engine, op, Status::cancelled);
  return Status::ok;
}

// One that was asked for is quiet only with its answer, for as long as its channel lasts.
bool end_job_if_quiet(Engine& engine, Op& op) noexcept {
  if (op.state != State::fencing) return false;
  const Job& job = *op.job;
  if (engine.now < job.quiet_at || (job.lead && !job.lead->quiet())) return false;
  end_job(engine, op, op.transfer->outcome);
  return true;
}

bool may_any_write_land(const Engine& engine, const Channel& channel) noexcept {
  if (engine.now >= channel.lease_out.over_at) return false;
  bool found = false;
  channel.one_sided.underway.for_each([&](const Op& op) { found |= may_yet_land(op); });
  return found;
}

void end_jobs(Engine& engine, Channel& channel, Status status) noexcept {
  OneSided& state = channel.one_sided;
  // An unfinished flush behind all else is about to report the failure.
  const bool flushed = state.ends_in_flush && state.failure_before.contains(state.flushes - 1);
  if (state.first_failure == Status::ok && state.unfinished != 0) state.first_failure = status;
  for (List<Op, Owned>* const list : {&state.underway, &state.pending}) {
    while (!list->empty()) end_with_channel(engine, *list->first(), status);
  }
  if (engine.unflushed_failure == Status::ok) engine.unflushed_failure = state.first_failure;
  if (!flushed) channel.record->untold->unflushed = state.first_failure;
}

}  // namespace polyrail::engine
