// The part of ifaces and links that every small message passes through. Include iface.h.
#pragma once

#include <algorithm>
#include <array>

#include "os/system.h"

namespace polyrail::rail::rdma {

// So that a flood cannot keep a pass from the other rails.
inline constexpr int packets_per_poll = 64;

template <typename Arrive>
bool Iface::poll_with(Sink& sink, Arrive arrive) {
  int packets = 0;
  while (const ibv_wc* const arrival = receives.next()) {
    const bool more = arrive(*arrival);
    receives.pass();
    if (++packets == packets_per_poll || !more || receives.is_drained()) break;
  }
  bool worked = packets != 0;
  if (chores_due_) [[unlikely]]
    worked |= do_chores();
  if (awaited != 0) worked |= reap();
  if (!ready_list.empty()) worked |= poll_links(sink);
  worked_ |= worked;
  return worked;
}

template <typename Complete>
bool Iface::reap_from(const CompletionQueue& queue, Complete complete) noexcept {
  std::array<ibv_wc, 16> found;  // NOLINT(*-member-init): the device fills it
  for (bool any = false;; any = true) {
    const int count = queue.poll(found);
    if (count < 0) break_down("its completion queue has failed");
    if (count <= 0) return any;
    std::for_each_n(found.begin(), count, complete);
    if (count < std::ssize(found)) return true;
  }
}

template <typename Done>
bool Iface::reap_until(Done done, Duration patience) noexcept {
  const Time start = os::now();
  Time heard_at = start;
  while (!done()) {
    const Time now = os::now();
    if (reap()) {
      heard_at = now;
    } else if (now - heard_at > patience) {
      return false;
    }
    if (now - start > std::chrono::seconds(1)) return done();
    os::relax();
  }
  return true;
}

template <typename LinkType, typename... Arguments>
LinkType& Iface::add_link(Arguments&&... arguments) {
  if (retired_.capacity() <= links_.size()) retired_.reserve((2 * links_.size()) + 1);
  auto made = std::make_unique<LinkType>(std::forward<Arguments>(arguments)...);
  LinkType& link = *made;
  links_.emplace(&link, std::move(made));
  needs_poll_.raise();
  return link;
}

bool PacketLink::has_spare_slot() const noexcept {
  return slots_ < link_depth && slots_ < iface_.slots.spare();
}

Slot& PacketLink::pack_frame(ConstBytes frame) noexcept {
  Slot& slot = iface_.slots.take();
  slot.link = this;
  slot.errand = Errand::packet;
  slot.length = static_cast<std::uint32_t>(head_at_ + sizeof(wire::packet::Head) + frame.size());
  ++slots_;
  copy_bytes(store(slot.bytes + head_at_, spend_credit(frame.size())), frame.data(), frame.size());
  return slot;
}

void PacketLink::release(Slot& slot, bool done) noexcept {
  leave<Queued>(slot);
  if (slot.errand == Errand::read) end_read(slot, done);
  --slots_;
  iface_.slots.give(slot);
}

bool PacketLink::take_packet(Sink& sink, ConstBytes packet) {
  using wire::packet::Head;
  using wire::packet::Kind;
  if (packet.size() < sizeof(Head)) [[unlikely]]
    return refuse("it sent a packet that is shorter than a head");
  const std::byte* const head = packet.data();
  const ConstBytes body = packet.subspan(sizeof(Head));
  if (load<Kind>(head) != Kind::frame ||
      load<std::uint32_t>(head + offsetof(Head, length)) != body.size() || arriving_.left != 0 ||
      closed_) [[unlikely]] {
    return take_other_packet(sink, load<Head>(head), body);
  }
  confirmed_ = load<std::uint16_t>(head + offsetof(Head, taken));
  if (static_cast<std::uint16_t>(++taken_ - reported_) >= report_after_) [[unlikely]]
    stay_ready();
  return sink.on_frame(*this, body);
}

}  // namespace polyrail::rail::rdma
