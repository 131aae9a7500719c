#include "rail/rdma/devices.h"

#include <fmt/core.h>
#include <polyrail/status.h>

#include <algorithm>

namespace polyrail::rail::rdma {
namespace {

constexpr std::string_view left_out = "left out by POLYRAIL_RAILS";

// If not, rdma-core is not even loaded.
bool may_select_any(const RailSelection& selection) {
  if (selection.excluding) return selection.allows("verbs") || selection.allows("efa");
  return std::ranges::any_of(selection.names, [](const std::string& name) {
    return name.starts_with("verbs") || name.starts_with("efa");
  });
}

std::string describe(const PortState& state) {
  const std::string gid = to_string(state.gid);
  if (state.fabric == wire::Fabric::efa) return fmt::format("GID {}", gid);
  const unsigned mtu = 128U << static_cast<unsigned>(state.mtu);
  return state.fabric == wire::Fabric::roce
             ? fmt::format("RoCE, GID {} at index {}, MTU {}", gid, state.gid_index, mtu)
             : fmt::format("InfiniBand, LID {}, MTU {}", state.lid, mtu);
}

// Empty if our rails can use it.
std::string_view shortcoming_of(const Nic& nic) {
  if (nic.efa() != nullptr) {
    return library().extended_qp != nullptr ? "" : "rdma-core is too old for EFA";
  }
  if (nic.context()->device->transport_type != IBV_TRANSPORT_IB) {
    return "it is neither InfiniBand nor RoCE";
  }
  return nic.limits().max_srq > 0 ? "" : "it has no shared receive queues";
}

}  // namespace

Devices::Devices(const Settings& settings) {
  if (!may_select_any(settings.rails)) {
    for (const char* const kind : {"verbs", "efa"})
      described_.push_back({.name = kind, .detail = std::string(left_out)});
    return;
  }
  const Library& calls = library();
  const std::string none = calls.why_no_verbs.empty() ? add_all(settings) : calls.why_no_verbs;
  for (const std::string kind : {"verbs", "efa"}) {
    const auto is_of_kind = [&](const RailInfo& row) { return row.name.starts_with(kind); };
    if (std::ranges::any_of(described_, is_of_kind)) continue;
    const bool no_library = kind == "efa" && !calls.why_no_efa.empty();
    described_.push_back({.name = kind, .detail = no_library ? calls.why_no_efa : none});
  }
}

// Returns why a kind may have no device.
std::string Devices::add_all(const Settings& settings) {
  const Library& calls = library();
  int count = 0;
  const std::unique_ptr<ibv_device*, decltype(calls.free_device_list)> list(
      call_opening(calls.get_device_list, &count), calls.free_device_list);
  if (!list) {
    return errno == ENOSYS ? "the kernel has no RDMA devices"
                           : describe_failure("cannot list the devices", errno);
  }
  std::vector<ibv_device*> devices(list.get(), list.get() + count);
  std::ranges::sort(
      devices, {}, [&](ibv_device* each) { return std::string_view(calls.get_device_name(each)); });
  for (ibv_device* const device : devices) {
    try {
      add(*device, settings);
    } catch (const Error& error) {
      described_.push_back(
          {.name = fmt::format("verbs:{}", calls.get_device_name(device)), .detail = error.what()});
    }
  }
  return "there is no such device";
}

void Devices::add(ibv_device& device, const Settings& settings) {
  Nic& nic = *nics_.emplace_back(std::make_unique<Nic>(device));
  const std::size_t before = ports_.size();
  for (unsigned number = 1; number <= nic.limits().phys_port_cnt; ++number) {
    auto port = std::make_unique<Port>(nic, number, settings.verbs_traffic_class);
    RailInfo& row = described_.emplace_back(
        RailInfo{.name = port->name, .detail = std::string(shortcoming_of(nic))});
    if (!row.detail.empty()) continue;
    const PortState state = port->state();
    if (!state.why_down.empty()) {
      row.detail = state.why_down;
    } else if (!settings.rails.allows(row.name)) {
      row.detail = left_out;
    } else if (ports_.size() == wire::max_rdma_ports) {
      row.detail = fmt::format("only {} ports are used; see POLYRAIL_RAILS", wire::max_rdma_ports);
    } else {
      row.available = true;
      row.detail = describe(state);
      ports_.push_back(std::move(port));
    }
  }
  if (ports_.size() == before) nics_.pop_back();
}

}  // namespace polyrail::rail::rdma
