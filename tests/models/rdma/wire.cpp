#include "models/rdma/wire.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "models/rdma/state.h"

namespace polyrail::test::rdma::model {
namespace {

// Gives a poster the time to reuse a buffer too early.
constexpr std::chrono::microseconds reaction_time{100};

// It ends with the last queue pair.
void run_device() {
  State& all = state();
  std::unique_lock lock(all.mutex);
  while (!all.pairs.empty()) {
    take_turn();
    if (all.busy) continue;
    all.thread_idles = true;
    const Clock::time_point timer = all.next_timer;
    const bool woken = all.work.wait_until(lock, timer, [&] { return !all.thread_idles; });
    all.thread_idles = false;
    if (!woken) continue;
    lock.unlock();
    std::this_thread::sleep_for(reaction_time);
    lock.lock();
  }
  all.thread_runs = false;
}

void flush(QueuePair& pair) {
  for (Request& request : pair.requests) {
    request.status = IBV_WC_WR_FLUSH_ERR;
    request.vendor_error = efa_error::flushed;
    finish(pair, request);
  }
  pair.requests.clear();
  for (const Receive& receive : pair.receives.posted) {
    fail_receive(pair, receive.id, IBV_WC_WR_FLUSH_ERR);
  }
  pair.receives.posted.clear();
  if (std::exchange(pair.owes_last_receive_event, false)) {
    raise_event(*pair.owner, IBV_EVENT_QP_LAST_WQE_REACHED, &pair);
  }
}

bool has_work(const QueuePair& pair) {
  return !pair.requests.empty() || pair.owes_last_receive_event ||
         (pair.state() == IBV_QPS_ERR && !pair.receives.posted.empty());
}

void make_strays(QueuePair& pair) {
  if (pair.state() != IBV_QPS_RTS) return;
  for (Request& request : pair.requests) make_stray(pair, request);
}

ibv_wc_status status_on_efa(std::uint32_t vendor_error) {
  using namespace efa_error;
  switch (vendor_error) {
    case flushed:
      return IBV_WC_WR_FLUSH_ERR;
    case internal:
    case bad_operation:
    case bad_handle:
      return IBV_WC_LOC_QP_OP_ERR;
    case bad_local_key:
      return IBV_WC_LOC_PROT_ERR;
    case too_long:
      return IBV_WC_LOC_LEN_ERR;
    case bad_address:
      return IBV_WC_REM_ACCESS_ERR;
    case reset:
      return IBV_WC_REM_ABORT_ERR;
    case no_such_pair:
      return IBV_WC_REM_INV_RD_REQ_ERR;
    case not_ready:
      return IBV_WC_RNR_RETRY_EXC_ERR;
    case receive_too_short:
    case feature_mismatch:
      return IBV_WC_REM_INV_REQ_ERR;
    case bad_status:
      return IBV_WC_BAD_RESP_ERR;
    case stopped_answering:
    case never_answered:
      return IBV_WC_RESP_TIMEOUT_ERR;
    case unknown_peer:
      return IBV_WC_REM_OP_ERR;
    default:
      return IBV_WC_GENERAL_ERR;
  }
}

}  // namespace

void start_device() {
  if (std::exchange(state().thread_runs, true)) return;
  // Hardware takes none of the program's signals.
  sigset_t all{};
  sigset_t before{};
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(run_device).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void wake_device() {
  if (std::exchange(state().thread_idles, false)) state().work.notify_one();
}

void take_turn() {
  State& all = state();
  ++all.turn;
  all.busy = false;
  all.now = Clock::now();
  all.next_timer = all.now + std::chrono::hours(1);
  // One pair's work can put another on the list.
  for (std::size_t i = 0; i < all.active.size(); ++i) {
    QueuePair& pair = *all.active[i];
    if (pair.state() == IBV_QPS_RTS) {
      (pair.qp_base.qp_type == IBV_QPT_RC ? advance_connected : advance_datagrams)(pair);
    }
    if (pair.state() == IBV_QPS_ERR) flush(pair);
  }
  std::erase_if(all.active, [](QueuePair* pair) { return !(pair->active = has_work(*pair)); });
}

void activate(QueuePair& pair) {
  if (!std::exchange(pair.active, true)) state().active.push_back(&pair);
  state().busy = true;
  wake_device();
}

void withdraw(QueuePair& pair) {
  make_strays(pair);
  std::erase(state().active, &pair);
  pair.active = pair.owes_last_receive_event = false;
}

void stop(QueuePair& pair) {
  if (pair.state() == IBV_QPS_ERR) return;
  make_strays(pair);
  pair.attributes.qp_state = IBV_QPS_ERR;
  pair.owes_last_receive_event = pair.shared != nullptr;
  activate(pair);
}

std::uint64_t later_turn(const QueuePair& pair) {
  const std::uint64_t next = state().turn + 1;
  if (!pair.nic().efa()) return next + draw(3);
  const std::uint32_t disorder = pair.nic().spec.efa.disorder;
  const bool straggles = draw(32) == 0;
  return next + draw((straggles ? 10 * disorder : disorder) + 1);
}

bool is_due(const Request& request) {
  State& all = state();
  if (request.retry_at > all.now) {
    all.next_timer = std::min(all.next_timer, request.retry_at);
    return false;
  }
  if (request.due > all.turn) all.busy = true;
  return request.due <= all.turn;
}

void retry_after(Request& request, std::chrono::nanoseconds time) {
  // Endless retries must not take a whole core.
  constexpr std::chrono::nanoseconds shortest = std::chrono::microseconds(200);
  State& all = state();
  const auto scaled = std::chrono::duration_cast<std::chrono::nanoseconds>(time * all.time_scale);
  request.retry_at = all.now + std::max(scaled, shortest);
  all.next_timer = std::min(all.next_timer, request.retry_at);
}

void decide(Request& request, ibv_wc_status status, bool needs_answer) {
  if (!request.failed()) request.status = status;
  request.decided = true;
  request.needs_answer = needs_answer;
  request.retry_at = {};
  state().busy = true;
}

void fail_on_efa(Request& request, std::uint32_t vendor_error) {
  if (!request.failed()) request.vendor_error = vendor_error;
  decide(request, status_on_efa(vendor_error), false);
}

void inject_fault(Request& request) {
  std::optional<Fault>& fault = request.route.from->fault;
  if (std::exchange(request.tried, true) || !fault || fault->times == 0) return;
  if (fault->only_reads && !request.reads()) return;
  if (fault->after != 0) {
    --fault->after;
    return;
  }
  --fault->times;
  ++state().failures;
  const bool efa = request.route.from->device->efa();
  request.status = efa ? status_on_efa(fault->vendor_error) : fault->status;
  request.vendor_error = fault->vendor_error;
  if (!fault->delivered) decide(request, request.status, false);
}

void finish(QueuePair& pair, const Request& request) {
  state().busy = true;
  ++pair.unreported;
  if (request.failed()) {
    ++pair.nic().counters.failed_requests;
  } else if ((request.flags & IBV_SEND_SIGNALED) == 0) {
    return;
  }
  const bool efa = pair.nic().efa();
  Completion completion{.pair = &pair, .slots = std::exchange(pair.unreported, 0)};
  ibv_wc& seen = completion.seen;
  seen.wr_id = request.id;
  seen.status = request.status;
  seen.vendor_err = request.vendor_error;
  seen.qp_num = pair.qp_base.qp_num;
  seen.opcode = request.sends() ? IBV_WC_SEND : IBV_WC_RDMA_WRITE;
  if (request.reads()) seen.opcode = efa ? IBV_WC_SEND : IBV_WC_RDMA_READ;
  seen.byte_len = static_cast<std::uint32_t>(request.length);
  garble(completion, efa);
  complete(*pair.send_queue, completion);
}

void make_stray(const QueuePair& pair, Request& request) {
  Pieces data;
  if (!request.route.from->held || request.decided || request.reads()) return;
  if (!gather(pair, request, data)) return;
  Request& stray = state().strays.emplace_back(request);
  stray.bytes.resize(request.length);
  copy_pieces({stray.bytes}, data);
}

void land_strays(const PortState& port) {
  // Landing can fail a pair, and so make more of them.
  for (Request& stray : std::exchange(state().strays, {})) {
    if (stray.route.from != &port) {
      state().strays.push_back(std::move(stray));
    } else if (const PortState* const end = end_of(stray.route)) {
      (stray.type == IBV_QPT_RC ? arrive_connected : arrive_datagram)(stray, {stray.bytes}, *end);
    }
  }
}

}  // namespace polyrail::test::rdma::model
