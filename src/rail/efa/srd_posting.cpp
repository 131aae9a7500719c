// An EFA link's requests. Each has a completion, in any order.
#include "memory/walk.h"
#include "rail/efa/srd_link.h"
#include "rail/efa/vendor_errors.h"

namespace polyrail::rail::efa {
namespace {

constexpr Duration patience_for_lender = std::chrono::milliseconds(500);
constexpr Duration first_back_off = std::chrono::microseconds(100);
// This is well below the silence that makes a link suspect.
constexpr Duration longest_back_off = std::chrono::milliseconds(20);

constexpr std::string_view no_requests = "its queue pair takes no requests";

std::uint64_t note_of(const wire::packet::QueuePair& lender) noexcept {
  return std::bit_cast<std::uint64_t>(lender);
}

}  // namespace

[[gnu::always_inline]] inline void SrdLink::count_awaited(const rdma::Slot& slot,
                                                          bool awaited) noexcept {
  const std::size_t step = awaited ? 1 : SIZE_MAX;
  awaited_ += step;
  efa_.awaited += step;
  if (slot.errand == rdma::Errand::read) efa_.reads_awaited += step;
}

void SrdLink::drop_all(Slots& slots) noexcept {
  while (rdma::Slot* const slot = slots.first()) release(*slot, false);
}

[[gnu::always_inline]] inline void SrdLink::number(const rdma::Slot& slot) noexcept {
  store(store(slot.bytes, connection_), std::uint64_t{next_out_++});
}

[[gnu::always_inline]] inline void SrdLink::describe(ibv_qp_ex* builder,
                                                     const rdma::Slot& slot) const noexcept {
  builder->wr_id = slot.id();
  builder->wr_flags = IBV_SEND_SIGNALED;
  ibv_wr_send(builder);
  ibv_wr_set_sge(builder, slot.key, memory::address_of(slot.bytes), slot.length);
  ibv_wr_set_ud_addr(builder, handle_.get(), far_queue_, far_qkey_);
}

// One bad request drops the whole batch. The pool has no more slots than the queue has room.
void SrdLink::post_packets(Slots& packets) noexcept {
  ibv_qp_ex* const builder = efa_.packets().builder();
  ibv_wr_start(builder);
  packets.for_each([&](const rdma::Slot& slot) { describe(builder, slot); });
  if (ibv_wr_complete(builder) != 0) [[unlikely]] {
    fail(Loss::broken, no_requests);
    return drop_all(packets);
  }
  while (const rdma::Slot* const slot = packets.pop()) count_awaited(*slot, true);
}

[[gnu::noinline]] void SrdLink::post_reads(Slots& reads) noexcept {
  reads.for_each([&](rdma::Slot& slot) {
    if (!is_live() || slot.fetch->landing.parts.empty()) release(slot, false);
  });
  if (reads.empty()) return;
  if (efa_.reads() != nullptr) {
    ibv_qp_ex* const builder = efa_.reads()->builder();
    ibv_wr_start(builder);
    reads.for_each([&](rdma::Slot& slot) {
      slot.note = note_of(far_lender_);
      builder->wr_id = slot.id();
      builder->wr_flags = IBV_SEND_SIGNALED;
      ibv_wr_rdma_read(builder, slot.from_key, slot.from);
      ibv_wr_set_sge(builder, slot.to_key, memory::address_of(slot.to), slot.length);
      ibv_wr_set_ud_addr(builder, handle_.get(), far_lender_.queue, far_lender_.qkey);
    });
    if (ibv_wr_complete(builder) == 0) {
      reads.for_each([&](const rdma::Slot& slot) { count_awaited(slot, true); });
      return reading_.take_all(reads);
    }
  }
  fail(Loss::broken, "its port can no longer read");
  drop_all(reads);
}

// While the peer is not ready, new packets wait with those that it refused.
void SrdLink::flush() noexcept {
  ready_.for_each([&](rdma::Slot& slot) {
    if (slot.errand == rdma::Errand::read) [[unlikely]] {
      leave<rdma::Queued>(slot);
      fresh_reads_.push(slot);
    } else {
      number(slot);
    }
  });
  if (!fresh_reads_.empty()) [[unlikely]]
    post_reads(fresh_reads_);
  if (!refused_.empty()) [[unlikely]]
    refused_.take_all(ready_);
  if (!ready_.empty()) post_packets(ready_);
}

// A frame that is the only packet to post need not pass through the lists.
Sent SrdLink::send(ConstBytes frame, bool more) {
  if (more || !may_send_at_once(frame.size()) || !has_spare_slot() || !refused_.empty())
      [[unlikely]]
    return PacketLink::send(frame, more);
  rdma::Slot& slot = pack_frame(frame);
  number(slot);
  ++awaited_;
  ++efa_.awaited;
  ibv_qp_ex* const builder = efa_.packets().builder();
  ibv_wr_start(builder);
  describe(builder, slot);
  if (ibv_wr_complete(builder) != 0) [[unlikely]]
    take_back(slot);
  return Sent::left;
}

[[gnu::noinline]] void SrdLink::take_back(rdma::Slot& slot) noexcept {
  fail(Loss::broken, no_requests);
  count_awaited(slot, false);
  release(slot, false);
}

bool SrdLink::resend_if_due() noexcept {
  if (refused_.empty()) return false;
  if (os::now() < resend_at_) {
    efa_.wake_at(resend_at_);
    return false;
  }
  post_packets(refused_);
  return true;
}

void SrdLink::complete(const ibv_wc& completion) noexcept {
  rdma::Slot& slot = rdma::Slot::of(completion);
  count_awaited(slot, false);
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]]
    return complete_badly(slot, completion);
  note_answer();
  if (slot.errand == rdma::Errand::packet) back_off_ = {};
  release(slot, true);
}

[[gnu::noinline]] void SrdLink::complete_badly(rdma::Slot& slot,
                                               const ibv_wc& completion) noexcept {
  const Verdict verdict = judge(completion);
  leave<rdma::Queued>(slot);
  if (verdict.not_ready && slot.errand == rdma::Errand::packet) {
    note_answer();
    if (refused_.empty()) {
      back_off_ = std::clamp(2 * back_off_, first_back_off, longest_back_off);
      resend_at_ = os::now() + back_off_;
    }
    refused_.push(slot);
    stay_ready();
  } else if (verdict.no_queue && slot.errand == rdma::Errand::read && is_live()) {
    // The peer has replaced its lender, and says where. If it has gone instead, a probe finds out.
    if (stranded_.empty()) stranded_until_ = os::now() + patience_for_lender;
    (slot.note == note_of(far_lender_) ? stranded_ : fresh_reads_).push(slot);
    stay_ready();
  } else {
    efa_.reads_failed |= slot.errand == rdma::Errand::read && is_local(completion);
    fail(verdict.loss, verdict.why);
    release(slot, false);
  }
}

}  // namespace polyrail::rail::efa
