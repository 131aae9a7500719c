// A queue pair's requests. They end in order, so the completion of one stands for all before it.
#include "memory/walk.h"
#include "rail/verbs/rc_link.h"

namespace polyrail::rail::verbs {
namespace {

using rdma::Errand;
using rdma::Slot;

constexpr std::string_view no_requests = "its queue pair takes no requests";
constexpr std::size_t most_unsignalled = 15;
// Each read of this size has a completion of its own, so that the next can follow it soon.
constexpr std::size_t long_read = std::size_t{64} << 10U;

}  // namespace

// Describes any request but a packet that goes inline. Returns whether it needs a completion of its
// own.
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
  return slot.errand == Errand::read && slot.length >= long_read;
}

// Returns whether the request goes inline. With `urgent`, it is signalled if it is the last of its
// chain.
bool RcLink::describe(Slot& slot, Slot* next, bool urgent) noexcept {
  ibv_send_wr& request = slot.request;
  request.next = next != nullptr ? &next->request : nullptr;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_INLINE;
  slot.entry.addr = memory::address_of(slot.bytes);
  slot.entry.length = slot.length;
  const bool goes_inline = slot.errand == Errand::packet && slot.length <= inline_bytes_;
  const bool by_itself = !goes_inline && describe_other(slot);
  if (++unsignalled_ > most_unsignalled || by_itself ||
      ((urgent || !goes_inline) && next == nullptr)) [[unlikely]] {
    request.send_flags |= IBV_SEND_SIGNALED;
    slot.awaited = true;
    slot.loose_before = loose_ - std::exchange(loose_covered_, loose_);
    unsignalled_ = 0;
    ++awaited_;
    ++verbs_.awaited;
  }
  return goes_inline;
}

// The last of a chain is signalled unless the whole of it went inline, and slots are plentiful.
void RcLink::flush() noexcept {
  Slot* const first = ready_.first();
  if (first == nullptr) return;
  bool urgent = verbs_.slots.is_crowded();
  ready_.for_each([&](Slot& slot) { urgent |= !describe(slot, ready_.next(slot), urgent); });
  posted_.take_all(ready_);
  ibv_send_wr* refused = &first->request;
  if ((pair_ ? ibv_post_send(pair_.get(), refused, &refused) : EIO) != 0) [[unlikely]]
    take_back(refused);
}

// The device copies an inline frame during the call, so that needs a slot only to be signalled.
Sent RcLink::send(ConstBytes frame, bool more) {
  if (more || frame.size() > longest_loose_ || unsignalled_ >= most_unsignalled ||
      loose_ >= most_loose_of_link || verbs_.loose >= most_loose_of_iface ||
      !may_send_at_once(frame.size())) [[unlikely]]
    return PacketLink::send(frame, more);
  ++unsignalled_;
  ++loose_;
  ++verbs_.loose;
  loose_head_ = spend_credit(frame.size());
  loose_entries_[1].addr = memory::address_of(frame.data());
  loose_entries_[1].length = static_cast<std::uint32_t>(frame.size());
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(pair_.get(), &loose_request_, &refused) != 0) [[unlikely]]
    fail(Loss::broken, no_requests);
  return Sent::left;
}

[[gnu::noinline]] void RcLink::take_back(const ibv_send_wr* refused) noexcept {
  fail(Loss::broken, no_requests);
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
    loose_ -= slot.loose_before;
    loose_covered_ -= slot.loose_before;
    verbs_.loose -= slot.loose_before;
  }
  if (slot.note != 0)
    verbs_.device_ring->release(static_cast<std::uint32_t>(std::exchange(slot.note, 0) - 1));
  release(slot, done);
}

// Even if a request has failed, those before it have ended: each that fails has a completion.
void RcLink::complete(const ibv_wc& completion) noexcept {
  const bool done = completion.status == IBV_WC_SUCCESS;
  if (done) {
    note_answer();
  } else {
    fail_with(completion);
  }
  for (bool more = completion.wr_id != 0; more;) {
    Slot& slot = *posted_.first();
    more = slot.id() != completion.wr_id;
    end_request(slot, done);
  }
}

}  // namespace polyrail::rail::verbs
