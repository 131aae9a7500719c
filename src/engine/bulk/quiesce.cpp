#include "engine/bulk/quiesce.h"

#include <algorithm>

#include "engine/core/completions.h"
#include "engine/core/protocol.h"

namespace polyrail::engine {
namespace {

constexpr Duration quick_check = std::chrono::milliseconds(1);
constexpr Duration slow_check = std::chrono::milliseconds(50);

struct OrphanedCopy final : memory::Remnant {
  bool quiet() noexcept override { return transfer->claims->quiet(); }

  std::unique_ptr<RmaOp> rma;
  std::unique_ptr<Transfer> transfer;
};

}  // namespace

void bequeath_unfenced(Engine& engine) noexcept {
  while (const Transfer* const transfer = engine.bulk.quiescing.pop()) {
    Op& op = *transfer->op;
    if (op.state != State::quiescing || !transfer->claims) continue;
    if (op.rma) {
      leave<Leasing>(*op.rma);
      op.rma->import = {};  // Another thread may destroy the op, and this count is not atomic.
    }
    std::unique_ptr<OrphanedCopy> orphaned_copy(new (std::nothrow) OrphanedCopy);
    if (orphaned_copy) {
      orphaned_copy->rma = std::move(op.rma);
      orphaned_copy->transfer = std::move(op.transfer);
      engine.regions.adopt(std::move(orphaned_copy));
    } else {  // better kept for ever than given back too soon
      std::ignore = op.rma.release();
      std::ignore = op.transfer.release();
    }
  }
}

void await_quiet(Engine& engine, Op& op, Status outcome, Duration patience) noexcept {
  Transfer& transfer = *op.transfer;
  transfer.outcome = outcome;
  transfer.patience = std::min(transfer.patience, after(engine.now, patience));
  leave<Working>(transfer);
  engine.bulk.quiescing.push(transfer);
  engine.bulk.quiesce_check_at = std::min(engine.bulk.quiesce_check_at, engine.now + quick_check);
  engine.deferred = true;
}

void check_quiescing(Engine& engine) noexcept {
  engine.bulk.quiesce_check_at = never;
  List<Transfer, Working> turn;
  turn.take_all(engine.bulk.quiescing);
  while (Transfer* const transfer = turn.pop()) {
    Op& op = *transfer->op;
    const auto end_if_quiet = op.protocol->end_if_quiet;
    if (end_if_quiet != nullptr && end_if_quiet(engine, op)) continue;
    if (transfer->patience <= engine.now) complete_unfenced(engine, op);
    engine.bulk.quiescing.push(*transfer);
    const Duration wait = op.notice == Notice::none ? quick_check : slow_check;
    engine.bulk.quiesce_check_at = std::min(engine.bulk.quiesce_check_at, engine.now + wait);
  }
}

}  // namespace polyrail::engine
