// GIDs, the routes that address vectors make of them, and address handles.
#include <algorithm>
#include <cstring>

#include "models/rdma/state.h"
#include "models/rdma/wire.h"

namespace polyrail::test::rdma::model {
namespace {

Gid kind_of(const PortState& port, std::size_t index) {
  if (port.device->spec.fabric != Fabric::roce) return index == 0 ? Gid::v1_link_local : Gid::gap;
  return index < port.spec.gids.size() ? port.spec.gids[index] : Gid::gap;
}

bool is_version_2(Gid kind) {
  return kind == Gid::v2_link_local || kind == Gid::v2_ipv4 || kind == Gid::v2_ipv6;
}

bool is_ipv4(const GidBytes& gid) { return gid[0] == 0 && gid[10] == 0xff && gid[11] == 0xff; }

bool has_address(const PortState& port, const Route& route) {
  if (port.device->spec.fabric == Fabric::infiniband) {
    if (port.place != route.lid) return false;
    if (!route.global) return !port.spec.needs_global_route;
  }
  for (std::size_t index = 0; index < std::max<std::size_t>(port.spec.gids.size(), 1); ++index) {
    if (gid_of(port, index) == route.target &&
        is_version_2(kind_of(port, index)) == is_version_2(route.kind)) {
      return true;
    }
  }
  return false;
}

bool passes(const PortState& port) { return port.spec.up && !port.cut && !port.device->failed; }

std::optional<ibv_gid_entry> entry_of(const PortState& port, std::uint32_t index) {
  const Device& device = *port.device;
  const bool roce = device.spec.fabric == Fabric::roce;
  require(index < (roce ? gid_table_length : device.efa() ? 1U : 8U));
  const auto gid = gid_of(port, index);
  if (!gid) return std::nullopt;
  ibv_gid_entry entry{.gid = {},
                      .gid_index = index,
                      .port_num = port.number,
                      .gid_type = IBV_GID_TYPE_IB,
                      .ndev_ifindex = 0};
  std::ranges::copy(*gid, entry.gid.raw);
  if (roce) {
    entry.gid_type =
        is_version_2(kind_of(port, index)) ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
    entry.ndev_ifindex = 100'000;  // no interface of this machine
  }
  return entry;
}

void learn_peer(Domain& domain, const GidBytes& gid) {
  Device& device = domain.nic();
  KnownPeer& peer = domain.peers[gid];
  if (peer.handles++ != 0) return;
  peer.receives_before_known = device.spec.efa.receives_before_known;
  std::set<std::uint16_t>& freed = device.freed_handle_numbers;
  peer.number = freed.empty() ? device.next_handle_number++ : freed.extract(freed.begin()).value();
}

// It aborts the work on every handle with the same domain and GID.
void forget_peer(Domain& domain, const AddressHandle& handle) {
  Device& device = domain.nic();
  for (const auto& [number, pair] : device.pairs) {
    if (pair->domain != &domain || pair->state() == IBV_QPS_ERR) continue;
    for (Request& request : pair->requests) {
      if (request.route.target != handle.route.target || request.decided) continue;
      if (request.handle != &handle)
        violation("destroying an address handle aborted its twin's work");
      make_stray(*pair, request);
      fail_on_efa(request, efa_error::bad_handle);
    }
  }
  wake_device();
  KnownPeer& peer = domain.peers.at(handle.route.target);
  if (--peer.handles != 0) return;
  if (device.spec.efa.reuses_handle_numbers) device.freed_handle_numbers.insert(peer.number);
  domain.peers.erase(handle.route.target);
}

bool is_in_use(const AddressHandle& handle) {
  for (const auto& [number, pair] : handle.nic().pairs) {
    if (pair->state() == IBV_QPS_ERR) continue;
    for (const Request& request : pair->requests) {
      if (request.handle == &handle) return true;
    }
  }
  return false;
}

}  // namespace

std::optional<GidBytes> gid_of(const PortState& port, std::size_t index) {
  // An InfiniBand port keeps its GID when it gets another LID.
  const bool from_guid = port.device->spec.fabric == Fabric::infiniband;
  const std::uint64_t place = from_guid ? port.device->guid << 4U | port.number : port.place;
  const auto high = static_cast<std::uint8_t>(place >> 8U);
  const auto low = static_cast<std::uint8_t>(place);
  const std::uint8_t subnet = port.subnet;
  switch (kind_of(port, index)) {
    case Gid::gap:
      return std::nullopt;
    case Gid::v1_ipv4:
    case Gid::v2_ipv4:
      return GidBytes{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, subnet, high, low};
    case Gid::v1_ipv6:
    case Gid::v2_ipv6:
      return GidBytes{0xfd, 0, 0, 0, 0, 0, 0, subnet, 0, 0, 0, 0, 0, 0, high, low};
    default:
      return GidBytes{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 2, 2, 0xc9, 0xff, 0xfe, subnet, high, low};
  }
}

Route make_route(Device& device, const ibv_ah_attr& wanted) {
  PortState& port = port_of(device, wanted.port_num);
  const Fabric fabric = device.spec.fabric;
  Route route{.from = &port, .lid = wanted.dlid, .global = wanted.is_global != 0};
  if (!route.global) {
    require(fabric == Fabric::infiniband && !port.spec.needs_global_route);
    return route;
  }
  const auto source = gid_of(port, wanted.grh.sgid_index);
  require(source.has_value(), fabric == Fabric::roce ? ENODATA : EINVAL);
  route.kind = kind_of(port, wanted.grh.sgid_index);
  route.source = *source;
  std::ranges::copy(wanted.grh.dgid.raw, route.target.begin());
  require(route.target != GidBytes{});
  if (fabric == Fabric::roce) {
    require(is_ipv4(route.source) == is_ipv4(route.target));
    // The kernel looks for the neighbour, unless the GID holds the link's address.
    require(route.target[0] == 0xfe || end_of(route) != nullptr, ETIMEDOUT);
  }
  return route;
}

PortState* end_of(const Route& route) {
  for (const auto& device : state().devices) {
    for (PortState& port : device->ports) {
      if (port.subnet == route.from->subnet && has_address(port, route)) return &port;
    }
  }
  return nullptr;
}

PortState* reach(const Route& route) {
  PortState* const end = end_of(route);
  return end != nullptr && passes(*end) && passes(*route.from) ? end : nullptr;
}

// A gap reads as zeros here.
EXPORTED int ibv_query_gid(ibv_context* context, std::uint8_t port_num, int index, ibv_gid* gid) {
  return -(0 != enter("ibv_query_gid", [&] {
             const PortState& port = port_of(*state().contexts.of(context).device, port_num);
             *gid = entry_of(port, index).value_or(ibv_gid_entry{}).gid;
             return 0;
           }));
}

// NOLINTBEGIN(readability-identifier-naming)
EXPORTED int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port_num,
                               std::uint32_t gid_index, ibv_gid_entry* entry, std::uint32_t flags,
                               std::size_t entry_size) {
  return enter("ibv_query_gid_ex", [&] {
    require(flags == 0 && entry_size >= sizeof *entry);
    const auto found = entry_of(port_of(*state().contexts.of(context).device, port_num), gid_index);
    require(found.has_value(), ENODATA);
    *entry = *found;
    return 0;
  });
}

EXPORTED ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries,
                                      std::size_t max_entries, std::uint32_t flags,
                                      std::size_t entry_size) {
  std::size_t count = 0;
  const int error = enter("ibv_query_gid_table", [&] {
    require(flags == 0 && entry_size == sizeof *entries);
    for (const PortState& port : state().contexts.of(context).device->ports) {
      for (std::uint32_t index = 0; index < gid_table_length; ++index) {
        if (!gid_of(port, index)) continue;
        require(count < max_entries);
        entries[count++] = *entry_of(port, index);
      }
    }
    return 0;
  });
  return error != 0 ? -error : static_cast<ssize_t>(count);
}
// NOLINTEND(readability-identifier-naming)

EXPORTED ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  return enter("ibv_create_ah", [&]() -> ibv_ah* {
    Domain& domain = state().domains.of(pd);
    Device& device = *working(*domain.owner).device;
    const Route route = make_route(device, *attr);
    require(device.held.address_handles < device.spec.max_address_handles, ENOMEM);
    AddressHandle& handle = state().handles.make(*domain.owner);
    handle.context = pd->context;
    handle.pd = pd;
    handle.route = route;
    if (device.efa()) learn_peer(domain, route.target);
    ++domain.children;
    ++device.held.address_handles;
    ++device.counters.address_handles;
    return &handle;
  });
}

EXPORTED int ibv_destroy_ah(ibv_ah* ah) {
  return enter("ibv_destroy_ah", [&] {
    AddressHandle& handle = state().handles.of(ah);
    Domain& domain = state().domains.of(ah->pd);
    if (handle.nic().efa()) {
      forget_peer(domain, handle);
    } else if (is_in_use(handle)) {
      violation("an address handle was destroyed while a request used it");
    }
    --domain.children;
    --handle.nic().held.address_handles;
    state().handles.destroy(handle);
    return 0;
  });
}

}  // namespace polyrail::test::rdma::model
