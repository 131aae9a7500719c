#include "runtime/rails.h"

#include <polyrail/status.h>

#include <algorithm>

#include "cuda/presence.h"
#include "rail/rdma/rdma_rail.h"
#include "rail/self/self_rail.h"
#include "rail/shm/names.h"
#include "rail/shm/shm_rail.h"

namespace polyrail::runtime {
namespace {

RailInfo inspect(const os::Interface& interface) {
  RailInfo info{.name = "tcp:" + interface.name, .detail = {}};
  if (!interface.up) {
    info.detail = "the interface is down";
  } else if (interface.ips.empty()) {
    info.detail = "the interface has no IP address beyond its link";
  } else {
    info.available = true;
    for (const wire::Ip& ip : interface.ips) {
      info.detail +=
          fmt::format("{}{}/{}", info.detail.empty() ? "" : ", ", os::to_string(ip), ip.prefix);
    }
  }
  return info;
}

}  // namespace

RailInventory::RailInventory(const Settings& settings, const Log& log) : rdma_(settings) {
  const RailSelection& selection = settings.rails;
  // GPU handles travel by the shm rail's links, so naming cuda_ipc selects the shm rail too.
  const bool for_gpus = !selection.excluding && selection.allows("cuda_ipc");
  shm_ = add_row(rail::inspect_shm(settings), for_gpus ? RailSelection{} : selection);
  if (shm_ && !settings.shm_directory.empty()) rail::shm::sweep_directory(settings.shm_directory);
  find_tcp(selection);
  std::ranges::copy(rdma_.described(), std::back_inserter(described_));
  find_cuda(selection);
  find_knem(settings);
  if (selection.excluding) return;
  for (const std::string& name : selection.names) {
    const RailSelection one{.excluding = false, .names = {name}};
    const auto serves = [&](const RailInfo& info) {
      return info.available && one.allows(info.name);
    };
    if (std::ranges::none_of(described_, serves)) {
      log.write(LogLevel::warn,
                "POLYRAIL_RAILS names {}, which is not available; see `polyrail info`", name);
    }
  }
}

bool RailInventory::add_row(RailInfo info, const RailSelection& selection) {
  if (info.available && !selection.allows(info.name)) {
    info.available = false;
    info.detail = "left out by POLYRAIL_RAILS";
  }
  return described_.emplace_back(std::move(info)).available;
}

// The second row is about GPU memory on any rail, so POLYRAIL_RAILS does not name it.
void RailInventory::find_cuda(const RailSelection& selection) {
  const bool installed = cuda::is_installed();
  const char* const absent = "the CUDA driver, libcuda.so.1, is not installed";
  const char* const copies =
      shm_ ? "copies between GPU buffers on this host" : "left out with the shm rail";
  add_row(
      {.name = "cuda_ipc", .available = installed && shm_, .detail = installed ? copies : absent},
      selection);
  described_.push_back(
      {.name = "cuda",
       .available = installed,
       .detail =
           installed ? "GPU memory on any rail, staged where cuda_ipc does not carry it" : absent});
}

// KNEM is a method of the shm rail, so POLYRAIL_RAILS does not name it.
void RailInventory::find_knem(const Settings& settings) {
  RailInfo info{.name = "knem", .detail = "left out with the shm rail"};
  if (settings.shm_copy == ShmCopy::attach || settings.shm_copy == ShmCopy::bounce) {
    info.detail = "left out by POLYRAIL_SHM_COPY";
  } else if (shm_) {
    knem_ = rail::shm::Knem::open(info.detail);
  }
  info.available = knem_ != nullptr;
  if (knem_) info.detail = "single copies for the shm rail, where cross-memory attach is refused";
  described_.push_back(std::move(info));
}

std::vector<memory::Registrar*> RailInventory::registrars() const {
  std::vector<memory::Registrar*> all;
  if (knem_) all.push_back(knem_.get());
  for (const auto& nic : rdma_.nics()) all.push_back(nic.get());
  return all;
}

void RailInventory::find_tcp(const RailSelection& selection) {
  std::vector<os::Interface> interfaces;
  try {
    interfaces = os::find_interfaces();
  } catch (const Error& error) {
    add_row({.name = "tcp", .detail = error.what()}, selection);
  }
  // An interface that is down now must not carry traffic if it comes up later, unless it is
  // selected.
  tcp_.restricted = !selection.allows("tcp:");
  std::vector<os::Interface> usable;
  for (const os::Interface& interface : interfaces) {
    RailInfo info = inspect(interface);
    tcp_.restricted |= !selection.allows(info.name);
    if (info.available) usable.push_back(interface);
    if (add_row(std::move(info), selection)) tcp_.selected.push_back(interface);
  }
  // RDMA links are set up by way of a TCP connection, whatever rails are selected.
  if (tcp_.selected.empty() && !rdma_.ports().empty())
    tcp_ = {.selected = std::move(usable), .restricted = false, .control_only = true};
}

std::vector<std::unique_ptr<rail::Rail>> RailInventory::open(const rail::Services& services,
                                                             const memory::Pinning& pinning) const {
  std::vector<std::unique_ptr<rail::Rail>> rails;
  rails.push_back(rail::make_self_rail(services));
  rail::shm::KnemDevice knem{.device = knem_.get()};
  if (knem_) knem.cache = &pinning.cache_of(*knem_);
  if (shm_) rails.push_back(rail::make_shm_rail(services, knem));
  if (!rdma_.ports().empty()) rails.push_back(rail::make_rdma_rail(services, rdma_, pinning));
  if (!tcp_.selected.empty()) rails.push_back(rail::make_tcp_rail(services, tcp_));
  return rails;
}

}  // namespace polyrail::runtime
