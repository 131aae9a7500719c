// Completion queues, and both ways to poll them.
#include <algorithm>
#include <bit>

#include "models/rdma/state.h"
#include "models/rdma/wire.h"

namespace polyrail::test::rdma::model {
namespace {

constexpr const char* nested_poll = "a completion queue was used inside its own ibv_start_poll";

void give_slots_back(const Completion& completion) {
  QueuePair* const pair = completion.pair;
  if (pair == nullptr) return;
  if (completion.of_receive) {
    pair->inbox().used -= completion.slots;
    return;
  }
  if (pair->nic().efa() && pair->builder == std::this_thread::get_id()) {
    violation("a send completion was polled inside a batch, which deadlocks");
  }
  pair->used -= completion.slots;
}

// EFA leaves a destroyed pair's completions in the queue, and looks their pair up by its number.
int next_completion(CompletionQueue& queue, Completion& completion) {
  if (queue.entries.empty()) return ENOENT;
  completion = queue.entries.front();
  queue.entries.pop_front();
  if (completion.pair != nullptr) return 0;
  if (queue.nic().pairs.contains(completion.seen.qp_num)) {
    violation("a completion of a destroyed queue pair was taken for that of a new one");
  }
  return EINVAL;
}

int poll_queue(ibv_cq* cq, int room, ibv_wc* results) {
  int count = 0;
  const int error = enter("ibv_poll_cq", [&] {
    CompletionQueue& queue = state().queues.of(cq);
    wait_for_lock(queue.poller, nested_poll);
    take_turn();
    for (Completion completion; count < room; results[count++] = completion.seen) {
      if (const int why = next_completion(queue, completion)) return why == ENOENT ? 0 : why;
      give_slots_back(completion);
    }
    return 0;
  });
  return count != 0 ? count : -error;
}

int arm_queue(ibv_cq* cq, int solicited_only) {
  return enter("ibv_req_notify_cq", [&] {
    using enum CompletionQueue::Armed;
    CompletionQueue& queue = state().queues.of(cq);
    if (queue.nic().efa()) {
      require(solicited_only == 0, EOPNOTSUPP);
      insist(queue.channel != nullptr, "a queue without a channel was armed, and has no doorbell");
    }
    queue.armed = std::max(queue.armed, solicited_only != 0 ? solicited : any);
    return 0;
  });
}

// A completion keeps its slots until the poll moves on.
void leave_current(CompletionQueue& queue) {
  if (queue.current) give_slots_back(*queue.current);
  queue.current.reset();
}

int move_on(CompletionQueue& queue) {
  leave_current(queue);
  Completion completion;
  if (const int why = next_completion(queue, completion)) return why;
  queue.current = completion;
  queue.status = completion.seen.status;
  queue.wr_id = completion.seen.wr_id;
  return 0;
}

CompletionQueue& being_polled(ibv_cq_ex* cq) {
  CompletionQueue& queue = state().queues.of(cq);
  insist(queue.poller == std::this_thread::get_id(), "a poll was continued that had not started");
  return queue;
}

int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* how) {
  return enter("ibv_start_poll", [&] {
    CompletionQueue& queue = state().queues.of(cq);
    require(how->comp_mask == 0);
    wait_for_lock(queue.poller, nested_poll);
    take_turn();
    const int error = move_on(queue);
    if (error == 0) queue.poller = std::this_thread::get_id();
    return error;
  });
}

int next_poll(ibv_cq_ex* cq) {
  return enter("ibv_next_poll", [&] { return move_on(being_polled(cq)); });
}

void end_poll(ibv_cq_ex* cq) {
  enter("ibv_end_poll", [&] {
    CompletionQueue& queue = being_polled(cq);
    leave_current(queue);
    queue.poller = {};
  });
}

ibv_wc current_of(ibv_cq_ex* cq) {
  const std::lock_guard lock(state().mutex);
  const auto& current = static_cast<CompletionQueue*>(cq)->current;
  if (!current) violation("a completion was read outside a poll");
  return current ? current->seen : ibv_wc{};
}

template <typename Result, auto Field>
Result read_field(ibv_cq_ex* cq) {
  return current_of(cq).*Field;
}

// A field that was not asked for has no reader.
void offer_readers(ibv_cq_ex& cq, std::uint64_t fields) {
  cq.start_poll = start_poll;
  cq.next_poll = next_poll;
  cq.end_poll = end_poll;
  cq.read_opcode = read_field<ibv_wc_opcode, &ibv_wc::opcode>;
  cq.read_vendor_err = read_field<std::uint32_t, &ibv_wc::vendor_err>;
  cq.read_wc_flags = read_field<unsigned, &ibv_wc::wc_flags>;
  const auto offer = [&](std::uint64_t field, auto& place, auto reader) {
    if ((fields & field) != 0) place = reader;
  };
  using Word = std::uint32_t;
  offer(IBV_WC_EX_WITH_BYTE_LEN, cq.read_byte_len, read_field<Word, &ibv_wc::byte_len>);
  offer(IBV_WC_EX_WITH_IMM, cq.read_imm_data,
        [](ibv_cq_ex* it) { return current_of(it).imm_data; });
  offer(IBV_WC_EX_WITH_QP_NUM, cq.read_qp_num, read_field<Word, &ibv_wc::qp_num>);
  offer(IBV_WC_EX_WITH_SRC_QP, cq.read_src_qp, read_field<Word, &ibv_wc::src_qp>);
  offer(IBV_WC_EX_WITH_SLID, cq.read_slid, read_field<Word, &ibv_wc::slid>);
  offer(IBV_WC_EX_WITH_SL, cq.read_sl, read_field<std::uint8_t, &ibv_wc::sl>);
  offer(IBV_WC_EX_WITH_DLID_PATH_BITS, cq.read_dlid_path_bits,
        read_field<std::uint8_t, &ibv_wc::dlid_path_bits>);
}

ibv_cq_ex* create_queue(ibv_context* context, ibv_cq_init_attr_ex* wanted) {
  return enter("ibv_create_cq", [&]() -> ibv_cq_ex* { return &make_queue(context, *wanted); });
}

void overrun(CompletionQueue& queue) {
  violation("a completion queue overran");
  queue.overrun = true;
  raise_event(*queue.owner, IBV_EVENT_CQ_ERR, &queue);
  for (const auto& [number, pair] : queue.nic().pairs) {
    if (pair->send_queue == &queue || pair->receive_queue == &queue) stop(*pair);
  }
}

}  // namespace

void offer_completions(Context& context) {
  context.context.ops.poll_cq = poll_queue;
  context.context.ops.req_notify_cq = arm_queue;
  context.create_cq_ex = create_queue;
}

CompletionQueue& make_queue(ibv_context* context, const ibv_cq_init_attr_ex& wanted) {
  Context& owner = working(state().contexts.of(context));
  const Device& device = *owner.device;
  require(only(wanted.wc_flags, IBV_WC_STANDARD_FLAGS), EOPNOTSUPP);
  require(only(wanted.comp_mask, IBV_CQ_INIT_ATTR_MASK_FLAGS), EOPNOTSUPP);
  require(wanted.comp_mask == 0 || only(wanted.flags, IBV_CREATE_CQ_ATTR_SINGLE_THREADED),
          EOPNOTSUPP);
  require(wanted.channel == nullptr || !device.efa() || device.spec.efa.notifications, EOPNOTSUPP);
  require(wanted.cqe != 0 && wanted.cqe <= (device.efa() ? 1U << 20U : (1U << 22U) - 1));
  require(wanted.comp_vector == 0);
  if (wanted.channel != nullptr) ++state().channels.of(wanted.channel).children;
  CompletionQueue& queue = state().queues.make(owner);
  queue.context = context;
  queue.channel = wanted.channel;
  queue.cq_context = wanted.cq_context;
  queue.cqe = static_cast<int>(device.efa() ? std::bit_ceil(wanted.cqe)
                                            : std::bit_ceil(wanted.cqe + 1) - 1);
  queue.extension.queue = &queue;
  offer_readers(queue, wanted.wc_flags);
  return queue;
}

void complete(CompletionQueue& queue, const Completion& completion, bool solicited) {
  using Armed = CompletionQueue::Armed;
  if (queue.overrun) return;
  if (queue.entries.size() >= static_cast<std::size_t>(queue.cqe)) return overrun(queue);
  queue.entries.push_back(completion);
  const bool urgent = solicited || completion.seen.status != IBV_WC_SUCCESS;
  if (queue.armed < (urgent ? Armed::solicited : Armed::any)) return;
  queue.armed = Armed::no;
  if (queue.channel == nullptr) return;
  ++queue.nic().counters.notifications;
  static_cast<Channel*>(queue.channel)
      ->events.push({.element = {.cq = ibv_cq_ex_to_cq(&queue)}, .event_type = {}});
}

// mlx5 removes them, so that the shared receives among them are never heard of again.
void disown_completions(QueuePair& pair) {
  for (CompletionQueue* const queue : {pair.send_queue, pair.receive_queue}) {
    wait_for_lock(queue->poller, nested_poll);
  }
  for (CompletionQueue* const queue : {pair.send_queue, pair.receive_queue}) {
    for (Completion& completion : queue->entries) {
      if (completion.pair != &pair) continue;
      give_slots_back(completion);
      completion.pair = nullptr;
    }
    if (pair.nic().efa()) continue;
    std::erase_if(queue->entries, [](const Completion& it) { return it.pair == nullptr; });
  }
}

EXPORTED ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context,
                               ibv_comp_channel* channel, int comp_vector) {
  ibv_cq_init_attr_ex wanted{};
  wanted.cqe = cqe;
  wanted.cq_context = cq_context;
  wanted.channel = channel;
  wanted.comp_vector = comp_vector;
  return ibv_cq_ex_to_cq(create_queue(context, &wanted));
}

EXPORTED int ibv_destroy_cq(ibv_cq* cq) {
  return enter("ibv_destroy_cq", [&] {
    CompletionQueue& queue = state().queues.of(cq);
    insist(queue.children == 0, "a completion queue was destroyed before its queue pair", EBUSY);
    if (queue.unacknowledged != 0) {
      violation("a completion queue was destroyed with unacknowledged events, which hangs");
    }
    queue.owner->events.forget(cq);
    if (queue.channel != nullptr) {
      Channel& channel = state().channels.of(queue.channel);
      channel.events.forget(cq);
      --channel.children;
    }
    state().queues.destroy(queue);
    return 0;
  });
}

EXPORTED const char* ibv_wc_status_str(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_SUCCESS:
      return "success";
    case IBV_WC_WR_FLUSH_ERR:
      return "flushed (model)";
    case IBV_WC_RETRY_EXC_ERR:
      return "transport retries used up (model)";
    default:
      return "failed (model)";
  }
}

}  // namespace polyrail::test::rdma::model
