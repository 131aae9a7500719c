#include "engine/failed_writes.h"

#include <algorithm>

#include "engine/guard.h"

namespace polyrail::engine {
namespace {

void forget_told(const Engine& engine, Untold& untold) noexcept {
  const auto taken = [&](const FailedJob& job) { return engine.ops.find(job.op) == nullptr; };
  std::uint64_t told_until = 0;
  for (const FailedJob& job : untold.failed) {
    if (job.reports && taken(job)) told_until = std::max(told_until, job.serial);
  }
  std::erase_if(untold.failed,
                [&](const FailedJob& job) { return job.serial <= told_until || taken(job); });
  untold.prune_at = (2 * untold.failed.size()) + 64;
}

void add_failed(const Engine& engine, Untold& untold, const FailedJob& job) {
  if (job.reports && untold.failed.empty()) return;
  if (untold.failed.size() >= untold.prune_at) forget_told(engine, untold);
  untold.failed.push_back(job);
}

void note_failed_write(const Engine& engine, Channel& channel, const Op& op, Status status) {
  const Job& job = *op.job;
  Untold& untold = *channel.record->untold;
  if (channel.one_sided.summary_notes != 0) {
    channel.one_sided.dooms.emplace(
        job.serial, Doom{.last = job.cancelled_after.value_or(untold.jobs), .status = status});
  }
  if (!job.cancelled_after)
    add_failed(engine, untold, {.op = op.id(), .serial = job.serial, .status = status});
}

}  // namespace

void note_job_end(const Engine& engine, Channel& channel, const Op& op, Status status) noexcept {
  OneSided& state = channel.one_sided;
  const Operation operation = op.result.operation;
  if (notifies_of_all(operation, *op.job) && --state.summary_notes == 0) state.dooms.clear();
  if (status == Status::ok) return;
  const auto book = [&] {
    if (operation == Operation::write || operation == Operation::atomic) {
      note_failed_write(engine, channel, op, status);
    }
    if ((operation == Operation::flush || notifies_of_all(operation, *op.job)) &&
        !op.job->cancelled_after) {
      const Op& seen = op.parent != nullptr ? *op.parent : op;
      add_failed(engine, *channel.record->untold,
                 {.op = seen.id(), .serial = op.job->serial, .reports = true});
    }
  };
  // Without the memory to be exact, the notifications that wait and the next one all fail.
  attempt(book, [&](Status, const char*) {
    state.doom = {.last = channel.record->untold->jobs + 1, .status = status};
  });
}

// Without the memory for it, the application is only told once more.
void note_report(const Engine& engine, PeerRecord& record, const Op& flush) noexcept {
  if (!record.untold) return;
  const FailedJob report{.op = flush.id(), .serial = record.untold->jobs, .reports = true};
  attempt([&] { add_failed(engine, *record.untold, report); }, [](Status, const char*) {});
}

Status untold_failure(const Engine& engine, PeerRecord& record) noexcept {
  std::vector<FailedJob>& failed = record.untold->failed;
  if (failed.empty()) return Status::ok;
  forget_told(engine, *record.untold);
  const auto first = std::ranges::find(failed, false, &FailedJob::reports);
  return first != failed.end() ? first->status : Status::ok;
}

Status verdict_on_note(Channel& channel, const Job& note) noexcept {
  OneSided& state = channel.one_sided;
  for (auto& dooms = state.dooms; !dooms.empty() && dooms.begin()->first < note.serial;) {
    const Doom doom = dooms.extract(dooms.begin()).mapped();
    if (doom.last > state.doom.last) state.doom = doom;
  }
  if (note.untold != Status::ok) return note.untold;
  return note.serial <= state.doom.last ? state.doom.status : Status::ok;
}

}  // namespace polyrail::engine
