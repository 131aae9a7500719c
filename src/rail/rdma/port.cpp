#include "rail/rdma/port.h"

#include <fmt/core.h>
#include <polyrail/status.h>

#include "base/bytes.h"
#include "os/interfaces.h"
#include "rail/rdma/gids.h"

namespace polyrail::rail::rdma {
namespace {

constexpr std::uint8_t any_number_of_hops = 255;

// The plain call, unlike the header's wrapper, is there in every rdma-core, but fills only the
// fields that the oldest had.
int query_port(ibv_context* context, std::uint8_t number, ibv_port_attr& found) {
  if (verbs_context* const extended = verbs_get_ctx_op(context, query_port))
    return extended->query_port(context, number, &found, sizeof found);
  return library().query_port(context, number, reinterpret_cast<_compat_ibv_port_attr*>(&found));
}

PortState inspect_port(const Nic& nic, std::uint8_t number) {
  ibv_port_attr found{};
  if (const int error = query_port(nic.context(), number, found); error != 0)
    return {.why_down = describe_failure("cannot ask for the port's state", error)};
  const bool ethernet = found.link_layer == IBV_LINK_LAYER_ETHERNET;
  PortState state{.fabric = ethernet ? wire::Fabric::roce : wire::Fabric::infiniband,
                  .lid = found.lid,
                  .mtu = found.active_mtu,
                  .max_message = found.max_msg_sz};
  if (nic.efa() != nullptr) state.fabric = wire::Fabric::efa;
  state.needs_gid =
      state.fabric != wire::Fabric::infiniband || (found.flags & IBV_QPF_GRH_REQUIRED) != 0;
  if (found.state != IBV_PORT_ACTIVE) {
    state.why_down = "the port is not active";
  } else if (!choose_gid(nic, number, found.gid_tbl_len, state)) {
    state.why_down = "the port has no GID; give its interface an IP address";
  }
  return state;
}

}  // namespace

Port::Port(Nic& of, std::uint8_t which, std::uint8_t traffic_class)
    : nic(of),
      number(which),
      name(which == 1 ? of.name() : fmt::format("{}/{}", of.name(), which)),
      traffic_class_(traffic_class) {}

// A port that is down is asked each time: its GIDs come back some time after the event.
PortState Port::state() {
  nic.take_events();
  const std::uint64_t changes = nic.changes();
  const std::lock_guard lock(mutex_);
  if (changes != changes_seen_ || !state_.why_down.empty()) state_ = inspect_port(nic, number);
  changes_seen_ = changes;
  return state_;
}

ibv_ah_attr Port::way_to(const wire::Gid& gid, std::uint16_t lid) {
  const PortState own_end = state();
  ibv_ah_attr way{};
  way.dlid = lid;
  way.port_num = number;
  if (own_end.needs_gid || !same_subnet(own_end.gid, gid, own_end.prefix)) {
    way.is_global = 1;
    way.grh.dgid = load<ibv_gid>(gid.data());
    way.grh.sgid_index = own_end.gid_index;
    way.grh.hop_limit = any_number_of_hops;
    way.grh.traffic_class = own_end.fabric == wire::Fabric::roce ? traffic_class_ : 0;
  }
  return way;
}

int Port::start_datagrams(ibv_qp* pair, std::uint32_t qkey,
                          std::optional<std::uint8_t> not_ready_retries) const noexcept {
  ibv_qp_attr state{};
  state.port_num = number;
  state.qkey = qkey;
  state.rnr_retry = not_ready_retries.value_or(0);
  int error =
      change_state(pair, IBV_QPS_INIT, state, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  if (error == 0) error = change_state(pair, IBV_QPS_RTR);
  if (error != 0) return error;
  return change_state(pair, IBV_QPS_RTS, state,
                      IBV_QP_SQ_PSN | (not_ready_retries ? IBV_QP_RNR_RETRY : 0));
}

AddressHandle::AddressHandle(Port& port, const wire::Gid& gid, std::uint16_t lid)
    : port_(port), key_(gid, lid) {
  ibv_ah_attr way = port.way_to(gid, lid);
  const std::lock_guard lock(port.handles_mutex_);
  auto found = port.handles_.find(key_);
  if (found == port.handles_.end()) {
    Port::Counted made{.handle = own(call_opening(library().create_ah, port.nic.domain(), &way),
                                     "cannot make an address handle")};
    if (port.nic.efa() != nullptr) {
      efadv_ah_attr about{};
      must(library().efa_query_ah(made.handle.get(), &about, sizeof about),
           "cannot ask for an address handle's number");
      made.number = about.ahn;
    }
    found = port.handles_.emplace(key_, std::move(made)).first;
  }
  ++found->second.users;
  handle_ = found->second.handle.get();
  number_ = found->second.number;
}

AddressHandle::~AddressHandle() {
  const std::lock_guard lock(port_.handles_mutex_);
  const auto found = port_.handles_.find(key_);
  if (--found->second.users == 0) port_.handles_.erase(found);
}

std::string to_string(const wire::Gid& gid) { return os::to_string(ip_of(gid)); }

}  // namespace polyrail::rail::rdma
