// What an operation on GPU memory needs beyond its Op.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/list.h"
#include "device/copier.h"
#include "engine/core/roles.h"
#include "rail/gpu_path.h"

namespace polyrail::engine {

// Of an op whose memory is on a GPU, or that waits for a stream. No CPU copy ever gets such an
// op's own buffer.
struct GpuSide : Hook<Working> {
  // What it waits for, while it is in the engine's list.
  enum class Wait : std::uint8_t {
    none,
    to_fill,    // a receive that holds its small message, for its stream and its copies
    to_begin,   // a receive that has matched an RTS, for its stream and the sender's handle
    to_cross,   // for its copies between two GPU buffers
    to_land,    // for the copies of its last chunks
    to_report,  // for its turn to fail
  };

  explicit GpuSide(device::Use given) noexcept : use(std::move(given)) {}

  Op* op = nullptr;
  device::Use use;
  Wait wait{};
  Status failure = Status::ok;
  bool held_up = false;  // by its stream, at some time
  bool verified = false;
  bool offered = false;   // a send that the peer may be copying
  bool declined = false;  // it is staged, as a copy between the GPUs was refused
  bool near = true;       // our kernel can reach the peer's memory
  std::vector<std::byte> payload;
  wire::RailKey wanted;  // the allocation that it has asked the peer for
  std::string refusal;   // why it cannot have that

  // The order of these four is that of their making. The copies end first.
  std::vector<device::Hold> holds;
  std::unique_ptr<rail::Visit> visit;
  device::Block fetched;  // where a small send's copies put its payload
  std::unique_ptr<device::Copies> copies;
};

// Null for an empty one.
inline std::unique_ptr<GpuSide> side_for(const device::Use& use) {
  if (!use) return nullptr;
  return std::make_unique<GpuSide>(use);
}

}  // namespace polyrail::engine
