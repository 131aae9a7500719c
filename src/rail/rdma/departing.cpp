// A link's messages on their way out.
#include "rail/rdma/iface.h"

namespace polyrail::rail::rdma {
namespace {

namespace packet = wire::packet;

// With this much waiting for credit or for slots, the link is busy.
constexpr std::size_t most_queued = std::size_t{64} << 10U;
// This many packets keep the device busy while the next are filled.
constexpr std::size_t packets_per_doorbell = 16;

}  // namespace

void PacketLink::hold() noexcept { iface_.held.include(*this); }

// A link takes at most half of what is left, so that those to stopped peers leave some for the
// rest. One that awaits nothing may always have one, whose completion frees its others.
bool PacketLink::may_take_slot() noexcept {
  SendPool& pool = iface_.slots;
  if (slots_ >= link_depth) return false;
  return slots_ < pool.spare() || pool.grow() ||
         (pool.spare() != 0 && awaited_ == 0 && ready_.empty() &&
          (slots_ == 0 || has_unconfirmed()));
}

Slot* PacketLink::take_slot(Errand errand) noexcept {
  if (!may_take_slot()) return nullptr;
  Slot& slot = iface_.slots.take();
  slot.link = this;
  slot.errand = errand;
  ++slots_;
  ready_.push(slot);
  return &slot;
}

void PacketLink::write_head(Slot& slot, packet::Head head, std::size_t length) noexcept {
  store(slot.bytes + head_at_, head_word(head));
  slot.length = static_cast<std::uint32_t>(head_at_ + sizeof head + length);
}

[[gnu::noinline]] Sent PacketLink::send(ConstBytes frame, bool more) {
  if (frame.size() <= short_frame_ && has_credit() && has_spare_slot()) {
    ready_.push(pack_frame(frame));
  } else if (is_live() && outbox_.queued() < most_queued) {
    send_message(packet::Kind::frame, frame);
  } else {
    return Sent::busy;
  }
  if (more) {
    hold();
    return Sent::held;
  }
  flush();
  return Sent::left;
}

// Leaves the last few for its caller to flush. Returns whether any packet was made.
bool PacketLink::send_from_outbox() noexcept {
  std::size_t packets = 0;
  while (!outbox_.empty() && has_credit() && is_live()) {
    Slot* const slot = take_slot(Errand::packet);
    if (slot == nullptr) break;
    packet::Head head;
    const std::size_t length =
        outbox_.cut({slot->bytes + head_at_ + sizeof head, body_bytes_}, head);
    write_head(*slot, head, length);
    ++sent_;
    if (++packets % packets_per_doorbell == 0) flush();
  }
  short_frame_ = outbox_.empty() && is_live() ? body_bytes_ : 0;
  if (!outbox_.empty()) stay_ready();
  return packets != 0;
}

bool PacketLink::send_signal(packet::Kind kind, ConstBytes body) noexcept {
  Slot* const slot = take_slot(Errand::packet);
  if (slot == nullptr) return false;
  copy_bytes(slot->bytes + head_at_ + sizeof(packet::Head), body.data(), body.size());
  write_head(*slot, {.kind = kind, .length = static_cast<std::uint32_t>(body.size())}, body.size());
  return true;
}

void PacketLink::send_message(packet::Kind kind, ConstBytes body) {
  copy_bytes(outbox_.reserve(body.size()), body.data(), body.size());
  outbox_.commit(kind, body.size());
  send_from_outbox();
}

bool PacketLink::send_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts,
                            std::uint64_t owner, const Pins& pins) {
  if (!pins.keys.empty()) return lend_chunk(chunk, parts, pins);
  if (!is_live() || !outbox_.empty()) return false;
  outbox_.add_chunk(chunk, parts, owner);
  send_from_outbox();
  hold();
  return true;
}

bool PacketLink::lend_chunk(const wire::Chunk& chunk, std::span<const Bytes> parts,
                            const Pins& pins) {
  if (!is_live() || loans_.size() == packet::max_loans || outbox_.queued() >= most_queued)
    return false;
  before_loan();
  const std::size_t length = sizeof chunk + (parts.size() * sizeof(packet::Extent));
  std::byte* at = store(outbox_.reserve(length), chunk);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const auto address = reinterpret_cast<std::uintptr_t>(parts[i].data());
    at = store(at, packet::Extent{.address = remote_address(pins.keys[i], address),
                                  .length = static_cast<std::uint32_t>(parts[i].size()),
                                  .key = remote_key(pins.keys[i])});
  }
  loans_.push_back(pins.hold);
  outbox_.commit(packet::Kind::loan, length);
  send_from_outbox();
  hold();
  return true;
}

}  // namespace polyrail::rail::rdma
