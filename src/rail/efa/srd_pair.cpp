#include "rail/efa/srd_pair.h"

#include "os/system.h"

namespace polyrail::rail::efa {
namespace {

// Higher queue keys are privileged.
constexpr std::uint32_t qkey_mask = 0x7fff'ffff;
// After so many retries the link backs off by itself, and the device is free for other peers
// meanwhile.
constexpr std::uint8_t device_not_ready_retries = 3;

}  // namespace

SrdPair::SrdPair(const rdma::Port& port, const Shape& shape)
    : qkey_(static_cast<std::uint32_t>(os::random_number()) & qkey_mask) {
  const rdma::Library& calls = rdma::library();
  const efadv_device_attr& device = *port.nic.efa();
  ibv_qp_init_attr_ex wanted{};
  wanted.send_cq = shape.sends;
  wanted.recv_cq = shape.receives;
  wanted.cap = {.max_send_wr = static_cast<std::uint32_t>(shape.send_depth),
                .max_recv_wr = static_cast<std::uint32_t>(shape.receive_depth),
                .max_send_sge = 1,
                .max_recv_sge = 1,
                .max_inline_data = 0};
  wanted.qp_type = IBV_QPT_DRIVER;
  wanted.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  wanted.pd = port.nic.domain();
  wanted.send_ops_flags = shape.reads ? IBV_QP_EX_WITH_RDMA_READ : IBV_QP_EX_WITH_SEND;
  efadv_qp_init_attr kind{};
  kind.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD;
  pair_ = rdma::own(calls.efa_create_qp(port.nic.context(), &wanted, &kind, sizeof kind),
                    "cannot make a queue pair");
  builder_ = calls.extended_qp(get());

  std::optional<std::uint8_t> retries;
  if ((device.device_caps & EFADV_DEVICE_ATTR_CAPS_RNR_RETRY) != 0)
    retries = device_not_ready_retries;
  rdma::must(port.start_datagrams(get(), qkey_, retries), "cannot start a queue pair");
}

}  // namespace polyrail::rail::efa
