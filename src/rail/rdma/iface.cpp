#include "rail/rdma/iface.h"

#include <polyrail/status.h>
#include <sys/epoll.h>

namespace polyrail::rail::rdma {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr std::size_t largest_window = 128;
constexpr Duration last_packets_patience = milliseconds(50);
constexpr Duration between_looks_at_retired = milliseconds(20);
// A sleeper naps for so long if its device cannot wake it.
constexpr Duration shortest_nap = microseconds(50);
constexpr Duration longest_nap = milliseconds(10);

constexpr std::string_view harm_of_fork =
    "the process has forked, and this kernel or rdma-core does not keep pinned memory safe from "
    "that; set RDMAV_FORK_SAFE=1";

}  // namespace

Iface::Iface(const Site& where, const Sizes& sizes)
    : site(where),
      lender{.pinner = {.host = where.cache, .gpu = *where.port.nic.gpu_pins()},
             .fork_phase = where.port.nic.fork_phase(),
             .harm_of_fork = where.port.nic.survives_fork() ? "" : harm_of_fork},
      slots(where.cache, sizes.packet_bytes, sizes.slots),
      channel_(where.port.nic),
      sends_(channel_, sizes.completions),
      receives(where.cache, channel_, sizes.packet_bytes, sizes.receives),
      packet_bytes_(sizes.packet_bytes) {
  if (!site.services.poller.add(channel_.descriptor(), EPOLLIN | EPOLLET, this))
    os::throw_error("cannot watch a completion channel");
}

Iface::~Iface() { site.services.poller.remove(channel_.descriptor()); }

// One link alone never uses up the buffers.
wire::packet::Capacity Iface::capacity() const noexcept {
  const std::size_t window = std::clamp<std::size_t>(receives.size() / 2, 1, largest_window);
  return {.packet_bytes = static_cast<std::uint32_t>(packet_bytes_),
          .window = static_cast<std::uint32_t>(window)};
}

void Iface::drain() noexcept {
  for_each_link([](PacketLink& link) { link.close(); });
  reap_until([&] { return awaited == 0; }, last_packets_patience);
}

void Iface::require_working() {
  if (broken_) throw Error(Status::out_of_resources, "its queues have failed");
  const std::string why_down = site.port.state().why_down;
  carrier_ = why_down.empty();
  if (!carrier_) throw Error(Status::out_of_resources, why_down);
}

void Iface::break_down(std::string_view why) noexcept {
  if (std::exchange(broken_, true)) return;
  for_each_link([&](PacketLink& link) { link.fail(Loss::broken, why); });
}

void Iface::retire(PacketLink& link) noexcept {
  retired_.push_back(&link);
  chores_due_ = true;
}

void Iface::look_at_port() noexcept {
  try {
    changes_seen_ = site.port.nic.changes();
    if (const bool active = site.port.state().why_down.empty();
        std::exchange(carrier_, active) != active) {
      for_each_link([&](PacketLink& link) { ready_list.include(link); });
    }
  } catch (const std::bad_alloc&) {
    changes_seen_ = UINT64_MAX;
  }
}

// A request with no completion of its own still has one if it fails.
[[gnu::noinline]] bool Iface::do_chores() noexcept {
  chores_due_ = false;
  // A completion may have come since this pass looked, and would ring no more.
  const bool rang = std::exchange(rung_, false);
  if (rang) channel_.clear();
  // The provider keeps its queues in such pages too.
  if (site.port.nic.forked_since(fork_phase_)) break_down("the process has forked");
  if (receives.failed()) break_down("its receive queue has failed");
  if (changes_seen_ != site.port.nic.changes()) look_at_port();
  const bool reaped = reap();
  std::erase_if(retired_,
                [&](PacketLink* link) { return link->is_spent(now_) && links_.erase(link) != 0; });
  return reaped || rang;
}

[[gnu::noinline]] bool Iface::poll_links(Sink& sink) {
  List<PacketLink, Ready> turn;
  turn.take_all(ready_list);
  bool worked = false;
  while (PacketLink* const link = turn.pop()) {
    try {
      worked |= link->poll(sink);
    } catch (const std::bad_alloc&) {
      link->fail(Loss::broken, "out of memory");
      ready_list.include(*link);
    }
  }
  return worked;
}

bool Iface::arm_queues() noexcept { return receives.queue().arm() && sends_.arm() && arm_more(); }

// An iface with no link is left alone until it rings, so that it costs the other rails nothing.
void Iface::attend(Time now) noexcept {
  now_ = now;
  chores_due_ = true;
  lender.pinner.gpu.expire(now);
  needs_poll_.lower();
  needs_poll_.raise_if(!links_.empty() || rung_ || !arm_queues() || receives.next() != nullptr);
}

Time Iface::arm(Time now) noexcept {
  if (std::exchange(rung_, false)) channel_.clear();
  const bool armed = arm_queues();
  attend(now);
  if (std::exchange(worked_, false)) worked_at_ = now;
  Time until = std::min(std::exchange(wake_at_, never), lender.pinner.gpu.expire(now));
  if (!retired_.empty()) until = std::min(until, now + between_looks_at_retired);
  if (!armed)
    until = std::min(until, now + std::clamp((now - worked_at_) / 8, shortest_nap, longest_nap));
  return until;
}

}  // namespace polyrail::rail::rdma
