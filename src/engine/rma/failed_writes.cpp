#include "engine/rma/failed_writes.h"

#include <algorithm>

#include "engine/core/confine.h"

namespace polyrail::engine {
namespace {

void forget_told(const Engine& engine, Untold& untold) noexcept {
  const auto taken = [&](const FailedRma& rma) { return engine.ops.find(rma.op) == nullptr; };
  std::uint64_t told_until = 0;
  for (const FailedRma& rma : untold.failed) {
    if (rma.reports && taken(rma)) told_until = std::max(told_until, rma.serial);
  }
  std::erase_if(untold.failed,
                [&](const FailedRma& rma) { return rma.serial <= told_until || taken(rma); });
  untold.prune_at = (2 * untold.failed.size()) + 64;
}

void add_failed(const Engine& engine, Untold& untold, const FailedRma& rma) {
  if (rma.reports && untold.failed.empty()) return;
  if (untold.failed.size() >= untold.prune_at) forget_told(engine, untold);
  untold.failed.push_back(rma);
}

void note_failed_write(const Engine& engine, Channel& channel, const Op& op, Status status) {
  const RmaOp& rma = *op.rma;
  Untold& untold = *channel.record->untold;
  if (channel.rma.summary_notifications != 0) {
    channel.rma.dooms.emplace(
        rma.serial, Doom{.last = rma.cancelled_after.value_or(untold.rma_ops), .status = status});
  }
  if (!rma.cancelled_after)
    add_failed(engine, untold, {.op = op.id(), .serial = rma.serial, .status = status});
}

[[gnu::noinline]] void note_rma_failure(const Engine& engine, Channel& channel, const Op& op,
                                        Status status) noexcept {
  RmaChannel& state = channel.rma;
  const Operation operation = op.result.operation;
  const auto book = [&] {
    if (operation == Operation::write || operation == Operation::atomic) {
      note_failed_write(engine, channel, op, status);
    }
    if ((operation == Operation::flush || notifies_of_all(operation, *op.rma)) &&
        !op.rma->cancelled_after) {
      const Op& seen = op.parent != nullptr ? *op.parent : op;
      add_failed(engine, *channel.record->untold,
                 {.op = seen.id(), .serial = op.rma->serial, .reports = true});
    }
  };
  // Without the memory to be exact, the notifications that wait and the next one all fail.
  attempt(book, [&](Status, const char*) {
    state.doom = {.last = channel.record->untold->rma_ops + 1, .status = status};
  });
}

}  // namespace

void note_rma_end(const Engine& engine, Channel& channel, const Op& op, Status status) noexcept {
  RmaChannel& state = channel.rma;
  if (notifies_of_all(op.result.operation, *op.rma) && --state.summary_notifications == 0)
    state.dooms.clear();
  if (status != Status::ok) note_rma_failure(engine, channel, op, status);
}

// Without the memory for it, the application is only told once more.
void note_report(const Engine& engine, PeerRecord& record, const Op& flush) noexcept {
  if (!record.untold) return;
  const FailedRma report{.op = flush.id(), .serial = record.untold->rma_ops, .reports = true};
  attempt([&] { add_failed(engine, *record.untold, report); }, [](Status, const char*) {});
}

[[gnu::noinline]] Status untold_failure(const Engine& engine, PeerRecord& record) noexcept {
  std::vector<FailedRma>& failed = record.untold->failed;
  if (failed.empty()) return Status::ok;
  forget_told(engine, *record.untold);
  const auto first = std::ranges::find(failed, false, &FailedRma::reports);
  return first != failed.end() ? first->status : Status::ok;
}

[[gnu::noinline]] Status verdict_on_notification(Channel& channel,
                                                 const RmaOp& notification) noexcept {
  RmaChannel& state = channel.rma;
  for (auto& dooms = state.dooms; !dooms.empty() && dooms.begin()->first < notification.serial;) {
    const Doom doom = dooms.extract(dooms.begin()).mapped();
    if (doom.last > state.doom.last) state.doom = doom;
  }
  if (notification.untold != Status::ok) return notification.untold;
  return notification.serial <= state.doom.last ? state.doom.status : Status::ok;
}

}  // namespace polyrail::engine
