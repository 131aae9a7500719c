// A port of InfiniBand or RoCE: a queue pair for each link, and one receive queue for all.
#pragma once

#include <optional>

#include "rail/rdma/iface.h"
#include "rail/verbs/device_ring.h"

namespace polyrail::rail::verbs {

class RcLink;

// So many requests may have no slot. The queues have room for them too.
inline constexpr std::size_t most_loose_of_link = 64;
inline constexpr std::size_t most_loose_of_iface = 1024;

class VerbsIface final : public rdma::Iface {
 public:
  // Throws Error.
  explicit VerbsIface(const rdma::Site& where);
  ~VerbsIface() override;

  Link& dial(const wire::AddressInfo& peer, const wire::RdmaPort& far_port) override;
  Link* answer(wire::RdmaPort& far_port, ConstBytes introduction) override;
  bool poll(Sink& sink) override;
  bool reap() noexcept override;

  // The rest is for the iface's links.

  // Makes a queue pair in the state INIT. Sets how much it takes inline. Throws Error.
  rdma::Owner<ibv_qp> make_queue_pair(std::uint32_t& inline_bytes);
  void enrol(std::uint32_t queue, RcLink& link) { by_queue_.emplace(queue, &link); }
  void forget(std::uint32_t queue) noexcept;

  std::optional<DeviceRing> device_ring;
  std::size_t loose = 0;

 private:
  bool arrive(Sink& sink, const ibv_wc& arrival);
  bool find_link(std::uint32_t queue) noexcept;

  static constexpr std::uint32_t no_queue = UINT32_MAX;

  rdma::Owner<ibv_srq> shared_queue_;
  std::uint32_t inline_wanted_;
  std::unordered_map<std::uint32_t, RcLink*> by_queue_;
  std::uint32_t recent_queue_ = no_queue;
  RcLink* recent_ = nullptr;
};

}  // namespace polyrail::rail::verbs
