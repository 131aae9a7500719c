#include "rail/rdma/gids.h"

#include <fmt/core.h>
#include <polyrail/status.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "os/interfaces.h"
#include "os/system.h"

namespace polyrail::rail::rdma {
namespace {

constexpr std::uint8_t usual_prefix = 64;
constexpr std::uint8_t ipv4_offset = 12;

struct GidEntry {
  wire::Gid gid{};
  bool routable = false;  // RoCE v2
};

std::optional<GidEntry> read_entry(const Nic& nic, std::uint8_t port, int index) {
  const Library& calls = library();
  ibv_gid_entry entry{};
  if (calls.query_gid_ex != nullptr) {
    if (calls.query_gid_ex(nic.context(), port, index, &entry, 0, sizeof entry) != 0) return {};
  } else {
    if (calls.query_gid(nic.context(), port, index, &entry.gid) != 0) return {};
    const std::string path = fmt::format("/sys/class/infiniband/{}/ports/{}/gid_attrs/types/{}",
                                         calls.get_device_name(nic.context()->device), port, index);
    if (os::read_line(path.c_str()) == "RoCE v2") entry.gid_type = IBV_GID_TYPE_ROCE_V2;
  }
  const auto gid = std::bit_cast<wire::Gid>(entry.gid);
  if (gid == wire::Gid{}) return {};
  return GidEntry{.gid = gid, .routable = entry.gid_type == IBV_GID_TYPE_ROCE_V2};
}

// Higher is better: version 2 before 1, and then IPv4, IPv6, link-local IPv6.
int merit_of(const GidEntry& entry) {
  const wire::Ip ip = ip_of(entry.gid);
  const int reach = !ip.v6 ? 2 : static_cast<int>(!os::is_link_local(ip));
  return (entry.routable ? 3 : 0) + reach;
}

std::uint8_t prefix_of(const wire::Gid& gid) {
  const wire::Ip own_ip = ip_of(gid);
  const int before = own_ip.v6 ? 0 : 8 * ipv4_offset;
  try {
    for (const os::Interface& interface : os::find_interfaces()) {
      for (const wire::Ip& ip : interface.ips) {
        if (os::same_ip(ip, own_ip)) return static_cast<std::uint8_t>(before + ip.prefix);
      }
    }
  } catch (const Error&) {
    // The usual prefix has to do, as for an interface in another namespace.
  }
  return own_ip.v6 ? usual_prefix : static_cast<std::uint8_t>(before + 24);
}

}  // namespace

bool choose_gid(const Nic& nic, std::uint8_t port, int table_length, PortState& state) {
  const bool roce = state.fabric == wire::Fabric::roce;
  int best = -1;
  for (int index = 0; index < (roce ? std::min(table_length, 256) : 1); ++index) {
    const std::optional<GidEntry> entry = read_entry(nic, port, index);
    if (!entry || merit_of(*entry) <= best) continue;
    best = merit_of(*entry);
    state.gid = entry->gid;
    state.gid_index = static_cast<std::uint8_t>(index);
  }
  state.prefix = roce && best >= 0 ? prefix_of(state.gid) : usual_prefix;
  return best >= 0;
}

wire::Ip ip_of(const wire::Gid& gid) noexcept { return os::unmapped({.v6 = true, .bytes = gid}); }

bool same_subnet(const wire::Gid& one, const wire::Gid& other, unsigned prefix) noexcept {
  return os::in_subnet({.v6 = true, .bytes = one},
                       {.v6 = true, .bytes = other, .prefix = static_cast<std::uint8_t>(prefix)});
}

}  // namespace polyrail::rail::rdma
