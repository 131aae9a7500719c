// One RDMA device, as all of a context's endpoints share it: its protection domain, the pins made
// in that, and its events. Thread-safe.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_set>

#include "memory/gpu_pins.h"
#include "memory/registrar.h"
#include "os/fork.h"
#include "rail/rdma/library.h"

namespace polyrail::rail::rdma {

// The key of a pin for Access::write is the device's local key.
constexpr std::uint32_t local_key(std::uint64_t key) { return static_cast<std::uint32_t>(key); }
// The key of a pin for Access::read has the device's remote key in its high half. A peer also needs
// the pin's own addresses, which are ours with the random low half added to their high one. Remote
// keys alone are easy to guess.
constexpr std::uint32_t remote_key(std::uint64_t key) { return local_key(key >> 32U); }
constexpr std::uint64_t remote_address(std::uint64_t key, std::uint64_t address) {
  return address + (key << 32U);
}

// A pin for Access::read lets peers read. One for Access::write lets only the device itself write:
// no peer can ever write to our memory. No pin has both rights.
class Nic final : public memory::Registrar {
 public:
  // Throws Error.
  explicit Nic(ibv_device& device);

  [[nodiscard]] ibv_context* context() const noexcept { return context_.get(); }
  [[nodiscard]] ibv_pd* domain() const noexcept { return domain_.get(); }
  [[nodiscard]] const ibv_device_attr& limits() const noexcept { return limits_; }
  // Gives null unless this is an EFA device.
  [[nodiscard]] const efadv_device_attr* efa() const noexcept { return efa_ ? &*efa_ : nullptr; }
  // The name includes the rail's kind, as in "verbs:mlx5_0".
  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] int node() const noexcept { return node_; }

  // Whether a fork since that phase may have moved the process off the pages that the device holds.
  [[nodiscard]] bool forked_since(std::uint32_t phase) const noexcept {
    return !survives_fork_ && phase != os::fork_phase.load();
  }
  [[nodiscard]] bool pins_hold() const noexcept { return !forked_since(fork_phase_); }
  [[nodiscard]] bool survives_fork() const noexcept { return survives_fork_; }
  // The phase in which the device was opened.
  [[nodiscard]] std::uint32_t fork_phase() const noexcept { return fork_phase_; }

  // Readable while take_events() has something to do.
  [[nodiscard]] int event_descriptor() const noexcept { return context_->async_fd; }
  void take_events() noexcept;
  // Grows with each event that may have changed a port. Relaxed: the port is then asked itself.
  [[nodiscard]] std::uint64_t changes() const noexcept {
    return changes_.load(std::memory_order_relaxed);
  }
  // Whether the failed queue pair has taken its last buffer from a shared queue. True only once.
  bool took_last_receive(std::uint32_t queue) noexcept;

  [[nodiscard]] Facts facts() const noexcept override;
  int pin(ConstBytes range, Access access, memory::Pin& made) noexcept override;
  int pin_gpu(ConstBytes range, int dmabuf, Access access, memory::Pin& made) noexcept override;
  [[nodiscard]] memory::GpuPins* gpu_pins() noexcept override { return &gpu_pins_; }
  [[nodiscard]] std::string explain(std::size_t bytes, bool on_gpu, int error) const override;
  void unpin(const memory::Pin& pin) noexcept override;

 private:
  int make_pin(ConstBytes range, int dmabuf, Access access, memory::Pin& made) noexcept;

  Owner<ibv_context> context_;
  os::ClosedInChildren commands_;
  os::ClosedInChildren events_;
  Owner<ibv_pd> domain_;
  ibv_device_attr limits_{};
  std::optional<efadv_device_attr> efa_;
  std::string name_;
  int node_ = -1;
  bool survives_fork_ = false;
  std::uint32_t fork_phase_ = os::fork_phase.load();
  memory::GpuPins gpu_pins_{*this};

  std::atomic<std::uint64_t> changes_{0};
  std::mutex mutex_;  // guards what follows
  std::unordered_set<std::uint32_t> drained_;
};

// Throws Error.
void make_non_blocking(int descriptor);

}  // namespace polyrail::rail::rdma
