#include "engine/fencing.h"

#include <algorithm>

#include "engine/completions.h"
#include "engine/job_ending.h"
#include "engine/rendezvous.h"
#include "engine/revoking.h"

namespace polyrail::engine {
namespace {

constexpr Duration quick_check = std::chrono::milliseconds(1);
constexpr Duration slow_check = std::chrono::milliseconds(50);

bool end_if_quiet(Engine& engine, Op& op) noexcept {
  if (op.state == State::revoking) return end_revocation_if_quiet(engine, op);
  if (op.state == State::awaiting) return false;  // a send is quiet only with its answer
  return op.job ? end_job_if_quiet(engine, op) : end_receive_if_quiet(engine, op);
}

struct Bequest final : memory::Remnant {
  bool quiet() noexcept override {
    return job ? job->lead->quiet() : transfer->accepted.copy->quiet();
  }

  std::unique_ptr<Job> job;
  std::unique_ptr<Transfer> transfer;
};

}  // namespace

void bequeath_unfenced(Engine& engine) noexcept {
  while (const Transfer* const transfer = engine.fencing.pop()) {
    Op& op = *transfer->op;
    if (op.state != State::fencing || (op.job && !op.job->lead)) continue;
    if (op.job) leave<Leasing>(*op.job);
    std::unique_ptr<Bequest> bequest(new (std::nothrow) Bequest);
    if (bequest) {
      bequest->job = std::move(op.job);
      bequest->transfer = std::move(op.transfer);
      engine.regions.adopt(std::move(bequest));
    } else {  // better kept for ever than given back too soon
      std::ignore = op.job.release();
      std::ignore = op.transfer.release();
    }
  }
}

void await_quiet(Engine& engine, Op& op, Status outcome, Duration patience) noexcept {
  Transfer& transfer = *op.transfer;
  transfer.outcome = outcome;
  transfer.patience = std::min(transfer.patience, after(engine.now, patience));
  leave<Working>(transfer);
  engine.fencing.push(transfer);
  engine.fence_check_at = std::min(engine.fence_check_at, engine.now + quick_check);
  engine.deferred = true;
}

void check_fences(Engine& engine) noexcept {
  engine.fence_check_at = never;
  List<Transfer, Working> turn;
  turn.take_all(engine.fencing);
  while (Transfer* const transfer = turn.pop()) {
    Op& op = *transfer->op;
    if (end_if_quiet(engine, op)) continue;
    if (transfer->patience <= engine.now) complete_unfenced(engine, op);
    engine.fencing.push(*transfer);
    const Duration wait = op.notice == Notice::none ? quick_check : slow_check;
    engine.fence_check_at = std::min(engine.fence_check_at, engine.now + wait);
  }
}

}  // namespace polyrail::engine
