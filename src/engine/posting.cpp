#include "engine/posting.h"

#include "engine/asking.h"
#include "engine/completions.h"
#include "engine/dialling.h"
#include "engine/failed_writes.h"
#include "engine/gaps.h"
#include "engine/gpu_jobs.h"
#include "engine/importing.h"
#include "engine/job_ending.h"
#include "engine/long_frames.h"
#include "engine/notes.h"
#include "engine/reaching.h"
#include "engine/revoking.h"
#include "engine/routing.h"

namespace polyrail::engine {
namespace {

// So that one channel cannot keep a pass from the others, or from the application.
constexpr int starts_per_turn = 256;

bool trails(Operation operation) {
  return operation == Operation::flush || operation == Operation::notify;
}

// A flush or a notification that is refused has reported all that failed before it.
Status refuse_job(PeerRecord& record, Operation operation) noexcept {
  if (record.untold && trails(operation)) record.untold->failed.clear();
  if (record.untold && operation == Operation::flush) record.untold->unflushed = Status::ok;
  return tell_status(record);
}

// The failure that a flush has to report when no operation to the peer is unfinished.
Status take_unflushed(const Engine& engine, PeerRecord& record, const Op& flush) noexcept {
  if (!record.untold) return Status::ok;
  Status& first =
      record.channel ? record.channel->one_sided.first_failure : record.untold->unflushed;
  if (first != Status::ok) note_report(engine, record, flush);
  return std::exchange(first, Status::ok);
}

Request enqueue_job(Engine& engine, Peer peer, Operation operation, std::unique_ptr<Job> job,
                    const TransferOptions& options, const device::Use& use = {}) {
  PeerRecord* const record = engine.peers.find(peer);
  if (record == nullptr) return {.status = Status::unknown_peer};
  if (record->status != Status::ok) return {.status = refuse_job(*record, operation)};
  if (operation == Operation::notify) {
    if (const Status gap = admit_message(engine, *record); gap != Status::ok)
      return {.status = gap};
  }
  Channel& channel = need_channel(engine, *record);
  if (channel.one_sided.unfinished >= max_jobs || !engine.reserve_op()) {
    return {.status = Status::busy};
  }
  if (job->region && !take_lease(engine, *job)) return {.status = Status::revoked};
  std::unique_ptr<GpuSide> gpu = side_for(use);
  OneSided& state = channel.one_sided;
  job->flushes = state.flushes;
  if (operation == Operation::flush) {
    state.failure_before.emplace(state.flushes, state.first_failure);
    state.first_failure = Status::ok;
    ++state.flushes;
  }
  state.ends_in_flush = operation == Operation::flush;
  job->serial = ++record->untold->jobs;
  job->note = options.notify;
  job->counter = options.counter;
  job->fence = options.fence;
  if (notifies_of_all(operation, *job)) {
    job->untold = untold_failure(engine, *record);
    ++state.summary_notes;
  }
  Op& op = engine.ops.acquire_spare();
  describe_job(op, peer, operation, job->there.bytes, options);
  op.take_job(std::move(job));
  op.take_gpu(std::move(gpu));
  op.state = State::pending;
  op.channel = &channel;
  state.pending.push(op);
  ++state.unfinished;
  engine.stir(channel);
  return {.id = op.id(), .status = Status::ok};
}

void mark_started(Channel& channel, Op& op, State state) noexcept {
  leave<Owned>(op);
  op.state = state;
  channel.one_sided.underway.push(op);
  if (op.job->note) {
    op.job->holds_note = true;
    ++channel.one_sided.notes_out;
  }
}

// This and the next give ok if it has started, busy if it has to wait, or why it fails.
Status start_from_gpu(Engine& engine, Channel& channel, Op& op) {
  const Status status = prepare_crossing(engine, channel, op);
  if (status != Status::ok) return status;
  if (op.gpu->visit) {
    mark_started(channel, op, State::reaching);
    begin_crossing(engine, op);
    return Status::ok;
  }
  if (!may_ask(channel, *op.job)) return Status::busy;
  mark_started(channel, op, State::asked);
  ask(engine, channel, op);
  return Status::ok;
}

Status start_transfer(Engine& engine, Channel& channel, Op& op) {
  Job& job = *op.job;
  if (const Status status = locate(engine, channel, job.import, op.id(), op.gpu != nullptr);
      status != Status::ok) {
    return status;
  }
  if (op.gpu) return start_from_gpu(engine, channel, op);
  const Route route = route_for(channel, *job.import, job.verb, job.there.bytes, job.there.runs);
  // An atomic must not overtake those that the target has yet to apply.
  const bool direct = route.method != rail::Method::none &&
                      (job.verb != wire::Verb::atomic || channel.one_sided.open_atomics == 0);
  if (!direct && !may_ask(channel, job)) return Status::busy;
  if (direct || route.fallback) {
    const Status verdict =
        job.import->window
            ? job.import->shape->judge(job.verb, job.there, job.arithmetic.value_bytes(),
                                       job.verb == wire::Verb::atomic && job.here.bytes != 0)
            : Status::ok;
    if (verdict != Status::ok) return verdict;
    if (route.fallback && !fall_back(engine, channel, "one-sided transfers")) {
      return Status::slow_path;
    }
  }
  mark_started(channel, op, direct ? State::reaching : State::asked);
  if (direct) {
    begin_reaching(engine, channel, op);
  } else {
    ask(engine, channel, op);
  }
  return Status::ok;
}

bool start_first(Engine& engine, Channel& channel) {
  Op* const op = channel.one_sided.pending.first();
  if (op == nullptr || (op->job->fence && !channel.one_sided.underway.empty()) ||
      (op->job->note && !has_room_for_note(channel))) {
    return false;
  }
  Status status = pass_stream(engine, *op);
  if (status == Status::ok && trails(op->result.operation)) {
    mark_started(channel, *op, State::trailing);
  } else if (status == Status::ok) {
    if (op->job->fence && op->job->note) status = verdict_on_note(channel, *op->job);
    if (status == Status::ok) status = start_transfer(engine, channel, *op);
  }
  if (status != Status::ok && status != Status::busy) end_job(engine, *op, status);
  return status != Status::busy;
}

bool end_first_if_trailing(Engine& engine, Channel& channel) {
  Op* const op = channel.one_sided.underway.first();
  if (op == nullptr || op->state != State::trailing) return false;
  Status status = Status::ok;
  if (op->job->note) {
    status = verdict_on_note(channel, *op->job);
    if (status == Status::ok) post_frame(engine, channel, wire::Note{.value = *op->job->note});
    op->job->holds_note = status != Status::ok;
  } else {
    status = std::exchange(channel.one_sided.failure_before[op->job->flushes], Status::ok);
  }
  end_job(engine, *op, status);
  return true;
}

// Of a region on several GPUs, or partly on the host: only the buffers that the job lies in.
device::Use narrowed(const Job& job, device::Use use) {
  device::Placement under;
  for (const memory::Part& part : memory::parts_under(job.here, job.space)) {
    const device::Allocation& each = use.placement->allocations[&part - job.space.data()];
    under.add(each.bytes != 0 ? std::optional(each) : std::nullopt);
  }
  if (under.device >= 0) use.placement = std::make_shared<device::Placement>(std::move(under));
  return use;
}

// `all` takes the status of the first part that fails, and ends with the last.
void flush_all(Engine& engine, Op& all) {
  for (std::uint32_t index = 0; index < engine.peers.slots(); ++index) {
    PeerRecord& record = engine.peers.at(index);
    Status status = Status::ok;
    if (record.channel && record.channel->one_sided.unfinished != 0) {
      const Request part =
          enqueue_job(engine, record.handle, Operation::flush, std::make_unique<Job>(), {});
      status = part.status;
      if (Op* const op = engine.ops.find(part.id)) {
        op->report = Report::nothing;
        op->parent = &all;
        ++all.children;
      }
    } else {
      status = take_unflushed(engine, record, all);
    }
    if (all.result.status == Status::ok) all.result.status = status;
  }
}

bool any_backlog_is_full(const Engine& engine) {
  for (std::uint32_t index = 0; index < engine.peers.slots(); ++index) {
    const Channel* const channel = engine.peers.at(index).channel.get();
    if (channel != nullptr && channel->one_sided.unfinished >= max_jobs) return true;
  }
  return false;
}

}  // namespace

Request post_job(Engine& engine, Remote remote, std::unique_ptr<Job> job,
                 const TransferOptions& options, const device::Use& use) {
  const std::shared_ptr<Import>* const import = engine.imports.find(remote);
  if (import == nullptr) return {.status = Status::unknown_region};
  for (memory::Layout* const layout : {&job->here, &job->there}) {
    if (const Status status = layout->measure(); status != Status::ok) return {.status = status};
  }
  const auto order =
      job->region ? memory::BufferOrder(job->region->shape.order) : memory::BufferOrder();
  if (!memory::place(job->here, job->space, order)) return {.status = Status::out_of_bounds};
  memory::compare_strides(job->here, job->there);
  job->import = *import;
  const Operation operation = operation_of(job->verb);
  if (job->region && use.placement && !use.placement->uniform) {
    const device::Use narrow = narrowed(*job, use);
    return enqueue_job(engine, (*import)->peer, operation, std::move(job), options, narrow);
  }
  return enqueue_job(engine, (*import)->peer, operation, std::move(job), options, use);
}

Request post_note(Engine& engine, Peer to, std::uint64_t value, const TransferOptions& options,
                  const device::Use& use) {
  TransferOptions with_value = options;
  with_value.notify = value;
  return enqueue_job(engine, to, Operation::notify, std::make_unique<Job>(), with_value, use);
}

Request post_flush(Engine& engine, Peer peer, void* context) {
  PeerRecord* const record = engine.peers.find(peer);
  const Channel* const channel = record != nullptr ? record->channel.get() : nullptr;
  if (peer != any_peer && (record == nullptr || record->status != Status::ok ||
                           (channel != nullptr && channel->one_sided.unfinished != 0))) {
    return enqueue_job(engine, peer, Operation::flush, std::make_unique<Job>(),
                       {.context = context});
  }
  if (!engine.reserve_op() || (peer == any_peer && any_backlog_is_full(engine))) {
    return {.status = Status::busy};
  }
  Op& op = engine.ops.acquire_spare();
  describe_job(op, peer, Operation::flush, 0, {.context = context});
  op.has_extras = true;
  op.state = State::retired;
  if (record != nullptr) {
    op.result.status = take_unflushed(engine, *record, op);
  } else {
    op.result.status = std::exchange(engine.unflushed_failure, Status::ok);
    attempt([&] { flush_all(engine, op); },
            [&](Status status, const char*) { op.result.status = status; });
  }
  if (op.children == 0) publish(engine, op);
  return {.id = op.id(), .status = Status::ok};
}

bool start_jobs(Engine& engine, Channel& channel) {
  int starts = 0;
  while (starts < starts_per_turn && !channel.ended &&
         (end_first_if_trailing(engine, channel) || start_first(engine, channel))) {
    ++starts;
  }
  return starts != 0;
}

}  // namespace polyrail::engine
