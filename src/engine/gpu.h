// The records of work on GPU memory: an operation's, a channel's and the engine's. This file holds
// only data.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/list.h"
#include "base/time.h"
#include "device/copier.h"
#include "rail/gpu_path.h"

namespace polyrail::engine {

struct Op;
struct Working;

// Of an op whose memory is on a GPU, or that waits for a stream. No CPU copy ever gets such an
// op's own buffer.
struct GpuSide : Hook<Working> {
  // What it waits for, while it is in the engine's list.
  enum class Wait : std::uint8_t {
    to_fill,    // a receive that holds its small message, for its stream
    to_begin,   // a receive that has matched an envelope, for its stream and the sender's handle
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
  bool recalled = false;  // and that has been cancelled
  bool declined = false;  // it is staged, as a copy between the GPUs was refused
  bool near = true;       // our kernel can reach the peer's memory
  std::vector<std::byte> payload;
  wire::RailKey wanted;  // the allocation that it has asked the peer for
  std::string refusal;   // why it cannot have that

  // The order of these three is that of their making. The copies end first.
  std::vector<device::Hold> holds;
  std::unique_ptr<rail::Visit> visit;
  std::unique_ptr<device::Copies> copies;
};

// Null for an empty one.
inline std::unique_ptr<GpuSide> side_for(const device::Use& use) {
  if (!use) return nullptr;
  return std::make_unique<GpuSide>(use);
}

// One block's worth of a payload, on its way from the GPU to the links.
struct StagedBlock {
  std::uint64_t op = 0;
  std::uint64_t offset = 0;
  std::uint64_t owner = 0;  // as the links know it
  bool demanded = false;    // else it was only fetched ahead
  device::Block block{};
  std::unique_ptr<device::Copies> copies{};
};

// An allocation of the peer's that we have asked a handle for.
struct Opening {
  std::uint64_t asker = 0;
  device::HandleCache::Name name;
  wire::Want want;
  std::unique_ptr<device::Importer> importer{};
};

struct GpuChannel {
  std::vector<StagedBlock> outbound;  // least recently used first

  std::uint64_t owner = 0;  // the peer's name in the cache of handles, once it has one
  std::optional<Opening> opening;
  // Whose memory may be in that cache, by seal.
  std::unordered_map<std::uint64_t, std::shared_ptr<const memory::Shape>> regions;
  Time sweep_at = never;
  rail::Traffic* traffic = nullptr;

  // The last allocation of either side that could not be mapped, for Endpoint::path().
  wire::RailKey refused_ours;
  wire::RailKey refused_theirs;
  std::string why_refused;  // the latter
};

struct GpuWork {
  bool awaited = false;  // the next pass has to look at it
  List<GpuSide, Working> waiting;
  Time check_at = never;
  Time active_at{};  // when something last began or ended
  std::uint32_t blocks_made = 0;
  std::vector<Move> moves;  // scratch
};

}  // namespace polyrail::engine
