// A queue pair's requests. They end in order, so the completion of one stands for all before it.
#include "memory/walk.h"
#include "rail/verbs/rc_link.h"

namespace polyrail::rail::verbs {
namespace {

using rdma::Errand;
using rdma::Slot;

constexpr std::size_t most_unsignalled = 15;
// Each read of this size has a completion of its own, so that the next can follow it soon.
constexpr std::size_t long_read = std::size_t{64} << 10U;

}  // namespace

std::byte* RcLink::reserve(std::size_t length) { return begin_frame(length); }

// For all but a packet that goes inline. Returns whether it needs a completion of its own.
[[gnu::noinline]] bool RcLink::describe_other(Slot& slot) noexcept {
  ibv_send_wr& request = slot.request;
  request.send_flags = 0;
  slot.entry.lkey = slot.key;
  if (slot.errand == Errand::packet) {
    std::optional<DeviceRing>& ring = verbs_.device_ring;
    const auto ticket = ring ? ring->put({slot.bytes, slot.length}, slot.entry) : std::nullopt;
    slot.note = ticket ? std::uint64_t{*ticket} + 1 : 0;
  } else if (slot.errand == Errand::read) {
    request.opcode = IBV_WR_RDMA_READ;
    request.wr.rdma = {.remote_addr = slot.from, .rkey = slot.from_key};
    slot.entry.addr = memory::address_of(slot.to);
    slot.entry.lkey = slot.to_key;
  } else {
    request.opcode = IBV_WR_RDMA_WRITE;
    request.wr.rdma = {};
    request.num_sge = 0;
  }
  return ready_.next(slot) == nullptr || (slot.errand == Errand::read && slot.length >= long_read);
}

// The last of a chain is signalled unless the whole of it went inline, and slots are plentiful.
[[gnu::always_inline]] inline void RcLink::post() noexcept {
  Slot* const first = ready_.first();
  if (first == nullptr) return;
  bool urgent = verbs_.slots.is_crowded();
  for (Slot* slot = first; slot != nullptr;) {
    Slot* const next = ready_.next(*slot);
    ibv_send_wr& request = slot->request;
    request.wr_id = slot->id();
    request.next = next != nullptr ? &next->request : nullptr;
    request.sg_list = &slot->entry;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    request.send_flags = IBV_SEND_INLINE;
    slot->entry.addr = memory::address_of(slot->bytes);
    slot->entry.length = slot->length;
    bool signal = ++unsignalled_ > most_unsignalled || (urgent && next == nullptr);
    if (slot->errand != Errand::packet || slot->length > inline_bytes_) [[unlikely]] {
      signal |= describe_other(*slot);
      urgent = true;
    }
    if (signal) [[unlikely]] {
      request.send_flags |= IBV_SEND_SIGNALED;
      slot->awaited = true;
      unsignalled_ = 0;
      ++awaited_;
      ++verbs_.awaited;
    }
    slot = next;
  }
  posted_.take_all(ready_);
  ibv_send_wr* refused = &first->request;
  if (const int error = pair_ ? ibv_post_send(pair_.get(), refused, &refused) : EIO; error != 0)
      [[unlikely]] {
    take_back(refused, error);
  }
}

bool RcLink::commit(std::size_t length, bool more) {
  end_frame(length);
  if (more) {
    hold();
  } else {
    post();
  }
  return more;
}

void RcLink::flush() noexcept { post(); }

[[gnu::noinline]] void RcLink::take_back(const ibv_send_wr* refused, int error) noexcept {
  fail(Loss::broken,
       error == ENOMEM ? "its send queue is full" : "its queue pair takes no requests");
  while (refused != nullptr) {
    ibv_wc unposted{};
    unposted.wr_id = std::exchange(refused, refused->next)->wr_id;
    end_request(Slot::of(unposted), false);
  }
}

void RcLink::end_request(Slot& slot, bool done) noexcept {
  if (std::exchange(slot.awaited, false)) {
    --awaited_;
    --verbs_.awaited;
  }
  if (slot.note != 0)
    verbs_.device_ring->release(static_cast<std::uint32_t>(std::exchange(slot.note, 0) - 1));
  release(slot, done);
}

// Even of one that has failed, those before it have ended: each that fails has a completion.
void RcLink::complete(const ibv_wc& completion) noexcept {
  const Slot& last = Slot::of(completion);
  const bool done = completion.status == IBV_WC_SUCCESS;
  if (done) {
    note_answer();
  } else {
    fail_with(completion);
  }
  for (bool more = true; more;) {
    Slot& slot = *posted_.first();
    more = &slot != &last;
    end_request(slot, done);
  }
}

}  // namespace polyrail::rail::verbs
