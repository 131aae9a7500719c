#include "engine/rma/initiator.h"

#include "engine/bulk/select.h"
#include "engine/core/completions.h"
#include "engine/core/protocol.h"
#include "engine/rma/bounce.h"
#include "engine/rma/completion.h"
#include "engine/rma/direct.h"
#include "engine/rma/failed_writes.h"
#include "engine/rma/gpu.h"
#include "engine/rma/imports.h"
#include "engine/rma/request.h"
#include "engine/rma/revocation.h"
#include "engine/stream/control.h"
#include "engine/stream/gaps.h"

namespace polyrail::engine {
namespace {

// This limit stops one channel from keeping a pass from the others, or from the application.
constexpr int starts_per_turn = 256;

bool trails(Operation operation) {
  return operation == Operation::flush || operation == Operation::notify;
}

// A flush or a notification that is refused has reported all that failed before it.
Status refuse_rma(PeerRecord& record, Operation operation) noexcept {
  if (record.untold && trails(operation)) record.untold->failed.clear();
  if (record.untold && operation == Operation::flush) record.untold->unflushed = Status::ok;
  return tell_status(record);
}

// Gives the failure that a flush has to report when no operation to the peer is unfinished.
Status take_unflushed(const Engine& engine, PeerRecord& record, const Op& flush) noexcept {
  if (!record.untold) return Status::ok;
  Status& first = record.channel ? record.channel->rma.first_failure : record.untold->unflushed;
  if (first != Status::ok) note_report(engine, record, flush);
  return std::exchange(first, Status::ok);
}

void mark_started(Channel& channel, Op& op, State state) noexcept {
  leave<Owned>(op);
  op.state = state;
  channel.rma.underway.push(op);
  if (op.rma->notification) {
    op.rma->holds_notification = true;
    ++channel.rma.notifications_out;
  }
}

// Each of the next four gives ok if the op has started, busy if it has to wait, or its failure.
Status start_request(Engine& engine, Channel& channel, Op& op) {
  const RequestShape shape = shape_of_request(channel, *op.rma);
  if (!may_request(channel, shape)) return Status::busy;
  mark_started(channel, op, State::requested);
  send_request(engine, channel, op, shape);
  return Status::ok;
}

[[gnu::noinline]] Status start_from_gpu(Engine& engine, Channel& channel, Op& op) {
  const Status status = prepare_crossing(engine, channel, op);
  if (status != Status::ok) return status;
  if (op.gpu->visit) {
    mark_started(channel, op, State::direct);
    begin_crossing(engine, op);
    return Status::ok;
  }
  op.rma->keep_pages();
  return start_request(engine, channel, op);
}

[[gnu::noinline]] Status start_by_route(Engine& engine, Channel& channel, Op& op) {
  RmaOp& rma = *op.rma;
  const Route route = route_for(channel, *rma.import, rma.verb, rma.there.bytes, rma.there.runs);
  if (route.method == rail::Method::none && !route.fallback)
    rma.import->requested.note(rma.verb, rma.there);
  const bool direct = route.method != rail::Method::none && may_go_direct(channel, rma.verb);
  if (!direct && !may_request(channel, rma)) return Status::busy;
  if (direct || route.fallback) {
    const Status verdict =
        rma.import->window
            ? rma.import->descriptor->judge(rma.verb, rma.there, rma.arithmetic.value_bytes(),
                                            rma.verb == wire::Verb::atomic && rma.here.bytes != 0)
            : Status::ok;
    if (verdict != Status::ok) return verdict;
    if (route.fallback && !fall_back(engine, channel, "one-sided transfers")) {
      return Status::slow_path;
    }
  }
  if (direct) {
    rma.window = rma.import->window;
    rma.far = rma.import->descriptor;
  }
  if (direct && !choose_bounce(engine, channel, op, route)) {
    mark_started(channel, op, State::direct);
    begin_direct(engine, channel, op);
  } else {
    mark_started(channel, op, State::requested);
    send_request(engine, channel, op);
  }
  return Status::ok;
}

Status start_transfer(Engine& engine, Channel& channel, Op& op) {
  const RmaOp& rma = *op.rma;
  const Status status = locate(engine, channel, rma.import, op.id(), op.gpu != nullptr);
  if (status != Status::ok) return status;
  if (op.gpu) return start_from_gpu(engine, channel, op);
  if (rma.import->requested.has(rma.verb, rma.there)) return start_request(engine, channel, op);
  return start_by_route(engine, channel, op);
}

[[gnu::noinline, gnu::flatten]] bool start_first(Engine& engine, Channel& channel) {
  Op* const op = channel.rma.pending.first();
  if (op == nullptr || is_held_back(channel, op->rma->fence, op->rma->notification.has_value()))
    return false;
  Status status = op->gpu ? pass_stream(engine, *op) : Status::ok;
  if (status == Status::ok && trails(op->result.operation)) {
    mark_started(channel, *op, State::trailing);
  } else if (status == Status::ok) {
    if (op->rma->fence && op->rma->notification)
      status = verdict_on_notification(channel, *op->rma);
    if (status == Status::ok) status = start_transfer(engine, channel, *op);
  }
  if (status != Status::ok && status != Status::busy) end_rma(engine, *op, status);
  return status != Status::busy;
}

bool end_first_if_trailing(Engine& engine, Channel& channel) {
  Op* const op = channel.rma.underway.first();
  if (op == nullptr || op->state != State::trailing) return false;
  Status status = Status::ok;
  if (op->rma->notification) {
    status = verdict_on_notification(channel, *op->rma);
    if (status == Status::ok)
      post_frame(engine, channel, wire::Notification{.value = *op->rma->notification});
    op->rma->holds_notification = status != Status::ok;
  } else {
    status = std::exchange(channel.rma.failure_before[op->rma->flushes], Status::ok);
  }
  end_rma(engine, *op, status);
  return true;
}

// Where the channel has nothing else to do, a transfer from host memory needs only this one step of
// a turn. The others would add a tenth to the cost of a short one.
void start_or_schedule(Engine& engine, Channel& channel, const Op& op) noexcept {
  if (op.rma->import && !op.gpu && channel.rma.pending.first() == &op && !channel.listed() &&
      channel.stream.primary != nullptr) {
    confined(engine, channel, [&] { start_first(engine, channel); });
    engine.deferred = true;
    if (channel.rma.pending.empty()) return;
  }
  engine.schedule(channel);
}

Request enqueue_rma(Engine& engine, Peer peer, Operation operation, std::unique_ptr<RmaOp> rma,
                    const TransferOptions& options, const device::Use& use = {}) {
  PeerRecord* const record = engine.peers.find(peer);
  if (record == nullptr) return {.status = Status::unknown_peer};
  if (options.priority > Priority::high) return {.status = Status::invalid_argument};
  if (record->status != Status::ok) return {.status = refuse_rma(*record, operation)};
  if (operation == Operation::notify) {
    if (const Status gap = admit_message(engine, *record); gap != Status::ok)
      return {.status = gap};
  }
  Channel& channel = record->channel ? *record->channel : need_channel(engine, *record);
  if (channel.rma.unfinished >= max_rma_ops || !engine.reserve_op()) {
    return {.status = Status::busy};
  }
  if (rma->region && !take_lease(engine, *rma)) return {.status = Status::revoked};
  std::unique_ptr<GpuSide> gpu = side_for(use);
  RmaChannel& state = channel.rma;
  if (operation == Operation::flush) {
    state.failure_before.emplace(state.flushes, state.first_failure);
    state.first_failure = Status::ok;
  }
  rma->notification = options.notify;
  rma->fence = options.fence;
  if (notifies_of_all(operation, *rma)) {
    rma->untold = untold_failure(engine, *record);
    ++state.summary_notifications;
  }
  const std::size_t bytes = rma->there.bytes;
  Op& op = admit_rma(engine, channel, operation, std::move(rma), bytes, options);
  op.take_gpu(std::move(gpu));
  op.state = State::pending;
  state.pending.push(op);
  const Request request{.id = op.id(), .status = Status::ok};
  start_or_schedule(engine, channel, op);
  return request;
}

// Narrows the use of a region that is on several GPUs, or partly on the host, to the buffers that
// the RMA op lies in.
[[gnu::noinline]] device::Use narrowed(const RmaOp& rma, device::Use use) {
  device::Placement under;
  for (const memory::Part& part : memory::parts_under(rma.here, rma.space)) {
    const device::Allocation& each = use.placement->allocations[&part - rma.space.data()];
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
    if (record.channel && record.channel->rma.unfinished != 0) {
      const Request part =
          enqueue_rma(engine, record.handle, Operation::flush, engine.ops.make_rma(), {});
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
    if (channel != nullptr && channel->rma.unfinished >= max_rma_ops) return true;
  }
  return false;
}

}  // namespace

constinit const Protocol initiator_protocol{.landed = end_read,
                                            .copy_piece = advance_direct,
                                            .crossed = end_direct,
                                            .end_if_quiet = end_rma_if_quiet,
                                            .fail = abort_rma};

Request post_rma(Engine& engine, Remote remote, std::unique_ptr<RmaOp> rma,
                 const TransferOptions& options, const device::Use& use) {
  rma->import = engine.rma.imports.share(remote);
  if (!rma->import) return {.status = Status::unknown_region};
  for (memory::Layout* const layout : {&rma->here, &rma->there}) {
    if (const Status status = layout->measure(); status != Status::ok) return {.status = status};
  }
  const auto order =
      rma->region ? memory::BufferOrder(rma->region->descriptor.order) : memory::BufferOrder();
  if (!memory::place(rma->here, rma->space, order)) return {.status = Status::out_of_bounds};
  memory::compare_strides(rma->here, rma->there);
  const Peer peer = rma->import->peer;
  const Operation operation = operation_of(rma->verb);
  std::optional<device::Use> narrow;
  if (rma->region && use.placement && !use.placement->uniform) narrow = narrowed(*rma, use);
  return enqueue_rma(engine, peer, operation, std::move(rma), options, narrow ? *narrow : use);
}

void end_borrowing(Engine& engine, Request request) noexcept {
  Op* const op = engine.ops.find(request.id);
  if (op == nullptr || !op->rma) return;
  if (op->gpu && op->gpu->wait == GpuSide::Wait::to_cross) {
    op->rma->here.pages = op->rma->there.pages = {};
    return;
  }
  try {
    op->rma->keep_pages();
  } catch (const std::bad_alloc&) {
    end_rma(engine, *op, Status::out_of_resources);  // it has not started
  }
}

Request post_notification(Engine& engine, Peer to, std::uint64_t value,
                          const TransferOptions& options, const device::Use& use) {
  TransferOptions with_value = options;
  with_value.notify = value;
  return enqueue_rma(engine, to, Operation::notify, engine.ops.make_rma(), with_value, use);
}

Request post_flush(Engine& engine, Peer peer, void* context) {
  PeerRecord* const record = engine.peers.find(peer);
  const Channel* const channel = record != nullptr ? record->channel.get() : nullptr;
  if (peer != any_peer && (record == nullptr || record->status != Status::ok ||
                           (channel != nullptr && channel->rma.unfinished != 0))) {
    return enqueue_rma(engine, peer, Operation::flush, engine.ops.make_rma(), {.context = context});
  }
  if (!engine.reserve_op() || (peer == any_peer && any_backlog_is_full(engine))) {
    return {.status = Status::busy};
  }
  Op& op = engine.ops.acquire_spare();
  describe_rma(op, peer, Operation::flush, 0, {.context = context});
  op.has_extras = true;
  op.state = State::retired;
  if (record != nullptr) {
    op.result.status = take_unflushed(engine, *record, op);
  } else {
    op.result.status = std::exchange(engine.rma.unflushed_failure, Status::ok);
    attempt([&] { flush_all(engine, op); },
            [&](Status status, const char*) { op.result.status = status; });
  }
  if (op.children == 0) publish(engine, op);
  return {.id = op.id(), .status = Status::ok};
}

bool start_rma(Engine& engine, Channel& channel) {
  int starts = 0;
  while (starts < starts_per_turn && !channel.ended &&
         (end_first_if_trailing(engine, channel) || start_first(engine, channel))) {
    ++starts;
  }
  return starts != 0;
}

void open_rma(Channel& channel) noexcept {
  channel.rma.first_failure = std::exchange(channel.record->untold->unflushed, Status::ok);
}

}  // namespace polyrail::engine
