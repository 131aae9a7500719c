#include "rail/verbs/verbs_iface.h"

#include <polyrail/status.h>

#include "rail/verbs/rc_link.h"

namespace polyrail::rail::verbs {
namespace {

// A message of 8 KiB fits, with its headers.
constexpr std::size_t usual_packet_bytes = (std::size_t{8} << 10U) + 64;
constexpr std::size_t most_send_completions = 4096;
constexpr int most_receives = 512;
// With its other segments, such a request fills four of an mlx5 send queue's blocks.
constexpr std::uint32_t most_inline = 220;

rdma::Iface::Sizes sizes_for(const ibv_device_attr& limits) {
  return {.packet_bytes = usual_packet_bytes,
          .slots = most_send_completions - most_loose_of_iface,
          .completions = most_send_completions,
          .receives = static_cast<std::size_t>(std::min(most_receives, limits.max_srq_wr))};
}

}  // namespace

VerbsIface::VerbsIface(const rdma::Site& where)
    : Iface(where, sizes_for(where.port.nic.limits())), inline_wanted_(most_inline) {
  const rdma::Nic& nic = site.port.nic;
  ibv_srq_init_attr wanted{
      .srq_context = nullptr,
      .attr = {
          .max_wr = static_cast<std::uint32_t>(receives.size()), .max_sge = 1, .srq_limit = 0}};
  shared_queue_ = rdma::own(rdma::library().create_srq(nic.domain(), &wanted),
                            "cannot make a shared receive queue");
  receives.start(shared_queue_.get(), nullptr);
  try {
    if (const std::uint64_t size = site.services.settings.verbs_device_memory; size != 0)
      device_ring.emplace(nic, size, site.traffic.device_ring);
  } catch (const Error& error) {
    site.services.log.write(LogLevel::info, "{}: no send ring in device memory: {}", site.port.name,
                            error.what());
  }
}

VerbsIface::~VerbsIface() {
  drain();
  destroy_links();
}

// No query gives the most that can go inline.
rdma::Owner<ibv_qp> VerbsIface::make_queue_pair(std::uint32_t& inline_bytes) {
  rdma::Owner<ibv_qp> pair;
  for (std::uint32_t trying = inline_wanted_; !pair; trying /= 2) {
    ibv_qp_init_attr wanted{};
    wanted.send_cq = sends_.get();
    wanted.recv_cq = receives.queue().get();
    wanted.srq = shared_queue_.get();
    wanted.cap.max_send_wr = rdma::link_depth + most_loose_of_link;
    wanted.cap.max_send_sge = 2;
    wanted.cap.max_inline_data = trying;
    wanted.qp_type = IBV_QPT_RC;
    pair.reset(rdma::library().create_qp(site.port.nic.domain(), &wanted));
    if (!pair && trying == 0) rdma::throw_failure("cannot make a queue pair", errno);
    if (pair) inline_wanted_ = trying;
    inline_bytes = wanted.cap.max_inline_data;
  }
  ibv_qp_attr state{};
  state.port_num = site.port.number;
  // A probe is a write of no bytes. No memory ever has that right.
  state.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  rdma::must(rdma::change_state(pair.get(), IBV_QPS_INIT, state,
                                IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
             "cannot set up a queue pair");
  return pair;
}

void VerbsIface::forget(std::uint32_t queue) noexcept {
  by_queue_.erase(queue);
  recent_queue_ = no_queue;
}

Link& VerbsIface::dial(const wire::AddressInfo& /*peer*/, const wire::RdmaPort& far_port) {
  require_working();
  return add_link<RcLink>(*this, far_port.gid);
}

Link* VerbsIface::answer(wire::RdmaPort& /*far_port*/, ConstBytes introduction) {
  require_working();
  return &add_link<RcLink>(*this, introduction);
}

[[gnu::noinline]] bool VerbsIface::find_link(std::uint32_t queue) noexcept {
  const auto found = by_queue_.find(queue);
  if (found == by_queue_.end()) return false;
  recent_queue_ = queue;
  recent_ = found->second;
  return true;
}

[[gnu::always_inline]] inline bool VerbsIface::arrive(Sink& sink, const ibv_wc& arrival) {
  if (arrival.qp_num != recent_queue_ && !find_link(arrival.qp_num)) [[unlikely]]
    return true;
  if (arrival.status != IBV_WC_SUCCESS) [[unlikely]] {
    recent_->fail_with(arrival);
    return true;
  }
  return recent_->take_packet(sink, rdma::ReceivePool::packet_of(arrival));
}

bool VerbsIface::poll(Sink& sink) {
  return poll_with(sink, [&](const ibv_wc& arrival) { return arrive(sink, arrival); });
}

// Some devices keep the completions of a queue pair that is gone, whose slots are another's by now.
[[gnu::noinline]] bool VerbsIface::reap() noexcept {
  return reap_from(sends_, [&](const ibv_wc& completion) {
    if (completion.qp_num == recent_queue_ || find_link(completion.qp_num))
      recent_->complete(completion);
  });
}

}  // namespace polyrail::rail::verbs
