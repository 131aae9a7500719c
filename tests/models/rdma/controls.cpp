#include "models/rdma/controls.h"

#include <utility>

#include "models/rdma/state.h"
#include "models/rdma/wire.h"

namespace polyrail::test::rdma {
namespace model {
namespace {

// Holds the mutex, and has the device look at what has changed.
class Change {
 public:
  Change() : lock_(state().mutex) {}
  ~Change() { wake_device(); }

 private:
  std::lock_guard<std::mutex> lock_;
};

Device& device_at(int device) { return *state().devices.at(device); }
PortState& port_at(Port port) { return device_at(port.device).ports.at(port.number - 1); }

void set_port(Port which, bool up) {
  const Change change;
  PortState& port = port_at(which);
  if (std::exchange(port.spec.up, up) == up || port.device->efa()) return;
  raise_port_event(port, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

void set_flag(Port port, bool PortState::* flag, bool value) {
  const Change change;
  port_at(port).*flag = value;
}

class TheControls final : public Controls {
 public:
  void reset(std::uint64_t seed) override {
    const Change change;
    State& all = state();
    for (auto& device : all.devices) {
      if (device->held.contexts == 0) continue;
      violation(std::string("a context of ") + device->name + " was never closed");
    }
    for (auto& device : all.devices) {
      if (!all.contexts.empty()) all.retired.push_back(std::move(device));
    }
    all.devices.clear();
    all.joining_time = std::chrono::milliseconds{};
    all.subnets.clear();
    all.strays.clear();
    all.host.clear();
    for (auto& [function, call] : all.calls) call = {};
    all.failures = 0;
    all.locked_limit = SIZE_MAX;
    all.time_scale = 1;
    all.random = seed;
  }

  int add_device(const DeviceSpec& spec) override {
    const Change change;
    model::add_device(spec);
    return static_cast<int>(state().devices.size()) - 1;
  }

  void enter_host(const std::string& host) override {
    const Change change;
    state().host = host;
  }

  void limit_locked_memory(std::size_t bytes) override {
    const Change change;
    state().locked_limit = bytes;
  }

  void scale_time(double factor) override {
    const Change change;
    state().time_scale = factor;
  }

  void cut(Port port) override { set_flag(port, &PortState::cut, true); }
  void mend(Port port) override { set_flag(port, &PortState::cut, false); }
  void take_down(Port port) override { set_port(port, false); }
  void bring_up(Port port) override { set_port(port, true); }
  void hold(Port port) override { set_flag(port, &PortState::held, true); }
  void hold_reads(Port port) override { set_flag(port, &PortState::holds_reads, true); }
  void fail_receive(Port port) override { set_flag(port, &PortState::fails_receive, true); }

  void renumber(Port which) override {
    const Change change;
    PortState& port = port_at(which);
    take_new_place(port);
    if (port.device->efa()) return;
    const bool has_lid = port.device->spec.fabric == Fabric::infiniband;
    raise_port_event(port, has_lid ? IBV_EVENT_LID_CHANGE : IBV_EVENT_GID_CHANGE);
  }

  void release(Port port) override {
    const Change change;
    port_at(port).held = port_at(port).holds_reads = false;
    land_strays(port_at(port));
  }

  void fail_requests(Port port, const Fault& fault) override {
    const Change change;
    port_at(port).fault = fault;
  }

  void fail_queue_pairs(Port port) override {
    const Change change;
    for (const auto& [number, pair] : device_at(port.device).pairs) {
      if (pair->port != &port_at(port) || pair->state() == IBV_QPS_ERR) continue;
      if (!pair->nic().efa()) raise_event(*pair->owner, IBV_EVENT_QP_FATAL, pair);
      stop(*pair);
    }
  }

  void fail_device(int which) override {
    const Change change;
    Device& device = device_at(which);
    device.failed = true;
    for (const auto& [handle, context] : state().contexts) {
      if (context->device == &device) raise_event(*context, IBV_EVENT_DEVICE_FATAL, nullptr);
    }
    for (const auto& [number, pair] : device.pairs) stop(*pair);
  }

  void fail_call(const std::string& function, int error, std::uint64_t after,
                 std::uint64_t times) override {
    const Change change;
    Call& call = state().calls[function];
    call = {.count = call.count, .error = error, .passes_left = after, .failures_left = times};
  }

  void slow_down_joining(std::chrono::milliseconds time) override { state().joining_time = time; }

  std::uint64_t stop_failing() override {
    const Change change;
    for (auto& [function, call] : state().calls) call.failures_left = 0;
    for (const auto& device : state().devices) {
      for (PortState& port : device->ports) port.fault.reset();
    }
    return std::exchange(state().failures, 0);
  }

  [[nodiscard]] std::uint64_t calls(const std::string& function) const override {
    const std::lock_guard lock(state().mutex);
    return state().calls[function].count;
  }

  [[nodiscard]] Counters counters(int device) const override {
    const std::lock_guard lock(state().mutex);
    return device_at(device).counters;
  }

  [[nodiscard]] std::vector<Readable> readable(int which) const override {
    const std::lock_guard lock(state().mutex);
    std::vector<Readable> all;
    for (const auto& [key, region] : device_at(which).regions) {
      if ((region->access & IBV_ACCESS_REMOTE_READ) == 0) continue;
      all.push_back({.iova = region->start,
                     .length = region->length,
                     .host = region->locked_bytes != 0 ? region->addr : nullptr});
    }
    return all;
  }

  [[nodiscard]] Held held(int which) const override {
    const std::lock_guard lock(state().mutex);
    const Device& device = device_at(which);
    Held held = device.held;
    held.regions = device.regions.size();
    held.queue_pairs = device.pairs.size();
    for (const auto& [number, pair] : device.pairs) {
      held.unfinished_requests += pair->requests.size();
    }
    return held;
  }

  [[nodiscard]] std::vector<std::string> take_violations() override {
    const std::lock_guard lock(state().mutex);
    return std::exchange(state().violations, {});
  }
};

}  // namespace
}  // namespace model

Controls& controls() {
  static model::TheControls the_controls;
  return the_controls;
}

EXPORTED Controls* rdma_model_controls() { return &controls(); }

}  // namespace polyrail::test::rdma
