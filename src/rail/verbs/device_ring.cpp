#include "rail/verbs/device_ring.h"

namespace polyrail::rail::verbs {
namespace {

constexpr std::size_t device_memory_unit = 64;
// Beyond this, the CPU's slow writes across the bus cost more than the device's fetch.
constexpr std::size_t longest_device_packet = 2048;

ibv_dm* allocate_on(const rdma::Nic& nic, std::size_t size) {
  ibv_alloc_dm_attr wanted{.length = size, .log_align_req = 0, .comp_mask = 0};
  return ibv_alloc_dm(nic.context(), &wanted);
}

}  // namespace

DeviceRing::DeviceRing(const rdma::Nic& nic, std::size_t size, DeviceRingUse& use)
    : size_(round_up(size, device_memory_unit)),
      memory_(rdma::own(allocate_on(nic, size_), "cannot allocate it")),
      region_(rdma::own(ibv_reg_dm_mr(nic.domain(), memory_.get(), 0, size_, IBV_ACCESS_ZERO_BASED),
                        "cannot register it")),
      space_(size_),
      use_(use) {
  use.size = size_;
}

std::optional<std::uint32_t> DeviceRing::put(ConstBytes packet, ibv_sge& entry) noexcept {
  if (packet.size() > std::min(longest_device_packet, size_)) return std::nullopt;
  const std::optional<RingSpace::Stretch> stretch = space_.take(packet.size());
  if (!stretch) {
    ++use_.full;
    return std::nullopt;
  }
  if (ibv_memcpy_to_dm(memory_.get(), stretch->offset, packet.data(),
                       round_up(packet.size(), RingSpace::unit)) != 0) {
    space_.release(stretch->ticket);
    return std::nullopt;
  }
  entry.addr = stretch->offset;
  entry.lkey = region_->lkey;
  ++use_.packets;
  use_.bytes += packet.size();
  return stretch->ticket;
}

}  // namespace polyrail::rail::verbs
