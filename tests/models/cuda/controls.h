// What a test may ask of the model beyond the driver's API. All of it concerns the calling process.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "models/cuda/abi.h"

namespace polyrail::test::cuda {

// Devices 0 and 1 can reach each other's memory. Device 2 can reach only its own.
inline constexpr int model_devices = 3;
inline constexpr int lone_device = 2;

// What the process holds now.
struct Held {
  std::size_t allocations = 0;
  std::size_t pinned_bytes = 0;
  std::size_t ipc_mappings = 0;
  std::size_t imported_blocks = 0;  // that a handle or a mapping still keeps
  std::size_t block_handles = 0;
  std::size_t reservations = 0;
  std::size_t streams = 0;
  std::size_t events = 0;
  std::size_t modules = 0;
  std::size_t context_references = 0;

  friend bool operator==(const Held&, const Held&) = default;
};

class Controls {
 public:
  // Functions go by their symbols, as in "cuIpcOpenMemHandle_v2". An unknown one ends the process.
  [[nodiscard]] virtual std::uint64_t calls(const std::string& symbol) const = 0;
  // From now on, lets `after` calls pass, and has the next `times` do nothing and return `result`.
  virtual void fail(const std::string& symbol, Result result, std::uint64_t after = 0,
                    std::uint64_t times = UINT64_MAX) = 0;
  // Lets `after` copies or kernels run. The next moves nothing, and ruins its context for good.
  virtual void fail_on_device(std::uint64_t after = 0) = 0;
  // Ends both kinds of failure, and returns how many there were.
  virtual std::uint64_t stop_failing() = 0;

  // How much may be allocated in all: on each device, and as pinned host memory.
  virtual void limit_memory(std::size_t device_bytes, std::size_t pinned_bytes) = 0;
  // For this long from now, the devices take work and run none of it. It replaces an earlier pause.
  virtual void pause(std::chrono::nanoseconds time) = 0;
  // Copies and kernels that have not finished.
  [[nodiscard]] virtual std::size_t unfinished() const = 0;
  [[nodiscard]] virtual Held held() const = 0;

 protected:
  ~Controls() = default;
};

// A function `Controls* ()`, which only the model exports.
inline constexpr const char* controls_symbol = "cuda_model_controls";

}  // namespace polyrail::test::cuda
