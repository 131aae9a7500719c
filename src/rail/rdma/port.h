// One port of a device, which is one rail: its state, its GID, and its address handles.
// Thread-safe.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "rail/rdma/nic.h"
#include "wire/address_info.h"

namespace polyrail::rail::rdma {

struct PortState {
  std::string why_down{};  // empty if it is active
  wire::Fabric fabric{};
  wire::Gid gid{};
  std::uint8_t gid_index = 0;
  std::uint8_t prefix = 0;
  bool needs_gid = false;  // in the header of every packet
  std::uint16_t lid = 0;
  ibv_mtu mtu = IBV_MTU_256;
  std::uint32_t max_message = 0;
};

class Port;

// A counted reference. Destroying one of two EFA handles for a GID would abort the other's work.
class AddressHandle : Immovable {
 public:
  // Throws Error.
  AddressHandle(Port& port, const wire::Gid& gid, std::uint16_t lid);
  ~AddressHandle();

  [[nodiscard]] ibv_ah* get() const noexcept { return handle_; }
  // On EFA, what a completion names its sender by.
  [[nodiscard]] std::uint16_t number() const noexcept { return number_; }

 private:
  Port& port_;
  std::pair<wire::Gid, std::uint16_t> key_;
  ibv_ah* handle_ = nullptr;
  std::uint16_t number_ = 0;
};

class Port : Immovable {
 public:
  Port(Nic& of, std::uint8_t which, std::uint8_t traffic_class);

  // Gives the port's state as of the device's last events.
  [[nodiscard]] PortState state();
  // The way from here to another port.
  [[nodiscard]] ibv_ah_attr way_to(const wire::Gid& gid, std::uint16_t lid);
  // Takes a UD or SRD queue pair from the state RESET to sending. Gives 0 or an error's number.
  [[nodiscard]] int start_datagrams(
      ibv_qp* pair, std::uint32_t qkey,
      std::optional<std::uint8_t> not_ready_retries = {}) const noexcept;

  Nic& nic;
  const std::uint8_t number;
  const std::string name;  // "verbs:mlx5_0", and "verbs:mlx5_0/2" for a later one

 private:
  friend class AddressHandle;

  struct Counted {
    Owner<ibv_ah> handle;
    std::uint16_t number = 0;
    std::size_t users = 0;
  };

  const std::uint8_t traffic_class_;
  std::mutex mutex_;  // guards the next two
  std::uint64_t changes_seen_ = UINT64_MAX;
  PortState state_;

  std::mutex handles_mutex_;  // on RoCE, making one can take a second
  std::map<std::pair<wire::Gid, std::uint16_t>, Counted> handles_;
};

// Shows a GID to people, as an IPv4 address where it holds one.
std::string to_string(const wire::Gid& gid);

}  // namespace polyrail::rail::rdma
