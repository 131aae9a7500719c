#include "engine/rma/revocation.h"

#include "engine/bulk/quiesce.h"
#include "engine/core/completions.h"
#include "engine/core/protocol.h"
#include "engine/rma/completion.h"
#include "engine/rma/target.h"

namespace polyrail::engine {
namespace {

constexpr Duration lease_check_period = std::chrono::milliseconds(5);
constexpr Protocol revocation_protocol{.end_if_quiet = end_revocation_if_quiet};

}  // namespace

bool take_lease(Engine& engine, RmaOp& rma) noexcept {
  if (!rma.lease.take(*rma.region)) return false;
  engine.rma.leasing.push(rma);
  if (engine.rma.lease_check_at == never)
    engine.rma.lease_check_at = engine.now + lease_check_period;
  return true;
}

void check_leases(Engine& engine) noexcept {
  const std::uint64_t revocations = engine.regions.revocations();
  if (std::exchange(engine.rma.revocations_seen, revocations) != revocations) {
    List<RmaOp, Leasing> turn;
    turn.take_all(engine.rma.leasing);
    while (RmaOp* const rma = turn.pop()) {
      Op& op = *rma->op;
      if (rma->region->live()) {
        engine.rma.leasing.push(*rma);
      } else if (op.state == State::serving) {
        end_serving(engine, op, Status::revoked);
      } else {
        abort_rma(engine, op, Status::revoked);
      }
    }
  }
  engine.rma.lease_check_at = engine.rma.leasing.empty() ? never : engine.now + lease_check_period;
}

Request post_revocation(Engine& engine, std::shared_ptr<memory::LocalRegion> region,
                        void* context) {
  auto rma = engine.ops.make_rma();
  auto transfer = std::make_unique<Transfer>();
  if (!engine.reserve_op()) return {.status = Status::busy};
  engine.regions.revoke(region);
  rma->region = std::move(region);
  Op& op = engine.ops.acquire_spare();
  describe_rma(op, any_peer, Operation::revoke, 0, {.context = context});
  op.result.tagged = true;
  op.result.tag = rma->region->descriptor.key.id;
  op.take_rma(std::move(rma));
  op.transfer = std::move(transfer);
  op.transfer->op = &op;
  op.protocol = &revocation_protocol;
  op.state = State::revoking;
  op.channel = nullptr;
  const Request request{.id = op.id(), .status = Status::ok};
  check_leases(engine);
  if (!end_revocation_if_quiet(engine, op)) await_quiet(engine, op, Status::ok, quiesce_patience);
  return request;
}

bool end_revocation_if_quiet(Engine& engine, Op& op) noexcept {
  if (!engine.regions.quiet(*op.rma->region)) return false;
  complete(engine, op, Status::ok);
  return true;
}

}  // namespace polyrail::engine
