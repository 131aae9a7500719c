// Devices, their contexts, and what they say of themselves and their ports.
#include <endian.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "models/rdma/state.h"

#undef ibv_query_port

namespace polyrail::test::rdma::model {
namespace {

ibv_device_attr describe(const Device& device) {
  const DeviceSpec& spec = device.spec;
  const bool efa = device.efa();
  ibv_device_attr is{};
  std::snprintf(is.fw_ver, sizeof is.fw_ver, "0.0.0");
  is.node_guid = is.sys_image_guid = htobe64(device.guid);
  is.vendor_id = efa ? 0x1d0f : 0x02c9;
  is.vendor_part_id = efa ? 0xefa1 : 4123;
  is.max_mr_size = spec.max_region_bytes;
  is.page_size_cap = ~std::uint64_t{0xfff};
  is.max_mr = static_cast<int>(spec.max_regions);
  is.max_qp = static_cast<int>(spec.max_queue_pairs);
  is.max_ah = static_cast<int>(spec.max_address_handles);
  is.max_qp_wr = static_cast<int>(efa ? spec.efa.send_depth : spec.max_depth);
  is.max_sge = efa ? 2 : 30;
  is.max_sge_rd = efa ? 1 : 30;
  is.max_cq = is.max_pd = efa ? 256 : 1 << 23;
  is.max_cqe = efa ? 1 << 20 : (1 << 22) - 1;
  is.max_pkeys = 1;
  is.phys_port_cnt = static_cast<std::uint8_t>(device.ports.size());
  if (efa) return is;
  is.max_qp_rd_atom = is.max_qp_init_rd_atom = spec.max_reads;
  is.max_res_rd_atom = is.max_qp * spec.max_reads;
  is.max_srq = 1 << 23;
  is.max_srq_wr = static_cast<int>(spec.max_depth) - 1;
  is.max_srq_sge = 31;
  return is;
}

int query_device(ibv_context* context, const ibv_query_device_ex_input* /*input*/,
                 ibv_device_attr_ex* result, std::size_t size) {
  return enter("ibv_query_device_ex", [&] {
    const Device& device = *working(state().contexts.of(context)).device;
    std::memset(result, 0, size);
    result->orig_attr = describe(device);
    result->max_dm_size = device.efa() ? 0 : device.spec.device_memory;
    result->phys_port_cnt_ex = result->orig_attr.phys_port_cnt;
    return 0;
  });
}

int query_port(ibv_context* context, std::uint8_t number, ibv_port_attr* result, std::size_t size) {
  return enter("ibv_query_port", [&] {
    Device& device = *working(state().contexts.of(context)).device;
    const PortState& port = port_of(device, number);
    const Fabric fabric = device.spec.fabric;
    const bool up = port.spec.up || device.efa();
    ibv_port_attr is{};
    is.state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
    is.phys_state = up ? 5 : 3;
    is.max_mtu = IBV_MTU_4096;
    is.active_mtu = port.spec.mtu;
    is.gid_tbl_len = fabric == Fabric::roce ? gid_table_length : device.efa() ? 1 : 8;
    is.max_msg_sz = device.efa() ? device.spec.efa.max_message : device.spec.max_message;
    is.pkey_tbl_len = 1;
    is.active_width = 2;   // four lanes
    is.active_speed = 32;  // of 25 Gbit/s
    if (fabric == Fabric::infiniband) {
      is.link_layer = IBV_LINK_LAYER_INFINIBAND;
      is.lid = port.place;
      is.sm_lid = 1;
    } else if (fabric == Fabric::roce) {
      is.link_layer = IBV_LINK_LAYER_ETHERNET;
    }
    if (fabric == Fabric::roce || port.spec.needs_global_route) is.flags = IBV_QPF_GRH_REQUIRED;
    std::memset(result, 0, size);
    std::memcpy(result, &is, std::min(size, sizeof is));
    return 0;
  });
}

}  // namespace

void take_new_place(PortState& port) {
  std::uint16_t last = 0;
  for (const auto& device : state().devices) {
    for (const PortState& other : device->ports) {
      if (other.subnet == port.subnet) last = std::max(last, other.place);
    }
  }
  port.place = last + 1;
}

Device& add_device(DeviceSpec spec) {
  State& all = state();
  const bool efa = spec.fabric == Fabric::efa;
  const auto siblings = std::ranges::count_if(all.devices, [&](const auto& other) {
    return other->spec.host == spec.host && other->efa() == efa;
  });
  if (spec.name.empty()) spec.name = (efa ? "efa_" : "mlx5_") + std::to_string(siblings);
  Device& device = *all.devices.emplace_back(std::make_unique<Device>());
  device.spec = std::move(spec);
  device.node_type = efa ? IBV_NODE_UNSPECIFIED : IBV_NODE_CA;
  device.transport_type = efa ? IBV_TRANSPORT_UNSPECIFIED : IBV_TRANSPORT_IB;
  device.spec.name.copy(device.name, sizeof device.name - 1);
  std::snprintf(device.dev_name, sizeof device.dev_name, "uverbs%zu", all.devices.size() - 1);
  std::snprintf(device.ibdev_path, sizeof device.ibdev_path, "/nonexistent/%s", device.name);
  for (const PortSpec& wanted : device.spec.ports) {
    // A cable carries one kind of fabric.
    const std::string subnet = wanted.subnet + static_cast<char>(device.spec.fabric);
    if (std::ranges::count(all.subnets, subnet) == 0) all.subnets.push_back(subnet);
    const auto index = std::ranges::find(all.subnets, subnet) - all.subnets.begin();
    take_new_place(device.ports.emplace_back(
        PortState{.device = &device,
                  .spec = wanted,
                  .number = static_cast<std::uint8_t>(device.ports.size() + 1),
                  .subnet = static_cast<std::uint8_t>(index + 1)}));
  }
  device.guid = 0x0002'c903'0000'0000 + (all.subnets.size() << 16U) + all.devices.size();
  return device;
}

PortState& port_of(Device& device, unsigned number) {
  require(number >= 1 && number <= device.ports.size());
  return device.ports[number - 1];
}

EXPORTED ibv_device** ibv_get_device_list(int* num_devices) {
  if (num_devices != nullptr) *num_devices = 0;
  return enter("ibv_get_device_list", [&] {
    auto** const list = new ibv_device*[state().devices.size() + 1]();
    int count = 0;
    for (const auto& device : state().devices) {
      if (device->spec.host == state().host) list[count++] = device.get();
    }
    if (num_devices != nullptr) *num_devices = count;
    return list;
  });
}

EXPORTED void ibv_free_device_list(ibv_device** list) { delete[] list; }
EXPORTED const char* ibv_get_device_name(ibv_device* device) { return device->name; }
EXPORTED __be64 ibv_get_device_guid(ibv_device* device) {
  return htobe64(static_cast<Device*>(device)->guid);
}

// Recent kernels copy pinned pages at a fork.
EXPORTED int ibv_fork_init() { return 0; }
EXPORTED ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }

EXPORTED ibv_context* ibv_open_device(ibv_device* device) {
  return enter("ibv_open_device", [&] {
    auto made = std::make_unique<Context>();
    Context& it = *made;
    it.device = static_cast<Device*>(device);
    working(it);
    it.sz = sizeof(verbs_context);
    it.context.device = device;
    it.context.cmd_fd = -1;
    it.context.async_fd = it.events.descriptor();
    it.context.num_comp_vectors = 1;
    it.context.abi_compat = __VERBS_ABI_IS_EXTENDED;
    it.query_port = query_port;
    it.query_device_ex = query_device;
    offer_device_memory(it);
    offer_completions(it);
    offer_queue_pairs(it);
    offer_receives(it);
    offer_posting(it);
    ++it.device->held.contexts;
    state().contexts.emplace(&it.context, std::move(made));
    return &it.context;
  });
}

EXPORTED int ibv_close_device(ibv_context* context) {
  return -(0 != enter("ibv_close_device", [&] {
             const Context& it = state().contexts.of(context);
             insist(it.children == 0, "a context was closed before all that was made with it",
                    EBUSY);
             --it.device->held.contexts;
             state().contexts.erase(context);
             return 0;
           }));
}

EXPORTED int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  return enter("ibv_query_device", [&] {
    *device_attr = describe(*working(state().contexts.of(context)).device);
    return 0;
  });
}

// The exported function knows the struct as it was before it had flags.
EXPORTED int ibv_query_port(ibv_context* context, std::uint8_t port_num,
                            _compat_ibv_port_attr* port_attr) {
  return query_port(context, port_num, reinterpret_cast<ibv_port_attr*>(port_attr),
                    offsetof(ibv_port_attr, flags));
}

EXPORTED int ibv_query_pkey(ibv_context* context, std::uint8_t port_num, int index, __be16* pkey) {
  return -(0 != enter("ibv_query_pkey", [&] {
             port_of(*state().contexts.of(context).device, port_num);
             require(index == 0);
             *pkey = 0xffff;
             return 0;
           }));
}

}  // namespace polyrail::test::rdma::model
