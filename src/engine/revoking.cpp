#include "engine/revoking.h"

#include "engine/completions.h"
#include "engine/fencing.h"
#include "engine/job_ending.h"
#include "engine/serving.h"

namespace polyrail::engine {
namespace {

constexpr Duration lease_check_period = std::chrono::milliseconds(5);

}  // namespace

bool take_lease(Engine& engine, Job& job) noexcept {
  if (!job.lease.take(*job.region)) return false;
  engine.leasing.push(job);
  if (engine.lease_check_at == never) engine.lease_check_at = engine.now + lease_check_period;
  return true;
}

void check_leases(Engine& engine) noexcept {
  const std::uint64_t revocations = engine.regions.revocations();
  if (std::exchange(engine.revocations_seen, revocations) != revocations) {
    List<Job, Leasing> turn;
    turn.take_all(engine.leasing);
    while (Job* const job = turn.pop()) {
      Op& op = *job->op;
      if (job->region->live()) {
        engine.leasing.push(*job);
      } else if (op.state == State::serving) {
        end_serving(engine, op, Status::revoked);
      } else {
        abort_job(engine, op, Status::revoked);
      }
    }
  }
  engine.lease_check_at = engine.leasing.empty() ? never : engine.now + lease_check_period;
}

Request post_revocation(Engine& engine, std::shared_ptr<memory::Exposure> region, void* context) {
  auto job = std::make_unique<Job>();
  auto transfer = std::make_unique<Transfer>();
  if (!engine.reserve_op()) return {.status = Status::busy};
  engine.regions.revoke(region);
  job->region = std::move(region);
  Op& op = engine.ops.acquire_spare();
  describe_job(op, any_peer, Operation::revoke, 0, {.context = context});
  op.result.tagged = true;
  op.result.tag = job->region->shape.key.id;
  op.take_job(std::move(job));
  op.transfer = std::move(transfer);
  op.transfer->op = &op;
  op.state = State::revoking;
  op.channel = nullptr;
  const Request request{.id = op.id(), .status = Status::ok};
  check_leases(engine);
  if (!end_revocation_if_quiet(engine, op)) await_quiet(engine, op, Status::ok, fence_patience);
  return request;
}

bool end_revocation_if_quiet(Engine& engine, Op& op) noexcept {
  if (!engine.regions.quiet(*op.job->region)) return false;
  complete(engine, op, Status::ok);
  return true;
}

}  // namespace polyrail::engine
