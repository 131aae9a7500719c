// A send ring in the NIC's own memory. A packet that is written there leaves with no trip by the
// device across the bus to fetch it.
#pragma once

#include "rail/rail.h"
#include "rail/rdma/nic.h"
#include "rail/verbs/ring_space.h"

namespace polyrail::rail::verbs {

class DeviceRing : Immovable {
 public:
  // Throws Error if the device has no such memory, or none to spare. `size` is not 0.
  DeviceRing(const rdma::Nic& nic, std::size_t size, DeviceRingUse& use);
  ~DeviceRing() { use_.size = 0; }

  // Copies the packet, which can be read up to the next multiple of 8 bytes, and points `entry` at
  // the copy. Gives a ticket, or nothing if it has to leave from where it is.
  std::optional<std::uint32_t> put(ConstBytes packet, ibv_sge& entry) noexcept;
  void release(std::uint32_t ticket) noexcept { space_.release(ticket); }

 private:
  std::size_t size_;
  rdma::Owner<ibv_dm> memory_;
  rdma::Owner<ibv_mr> region_;
  RingSpace space_;
  DeviceRingUse& use_;
};

}  // namespace polyrail::rail::verbs
