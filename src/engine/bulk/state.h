// The state of the bulk layer. Only that layer writes it.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/bulk/turns.h"
#include "engine/core/op.h"

namespace polyrail::engine {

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

// The last allocation of either side that could not be mapped, for Endpoint::path().
struct Unmapped {
  wire::RailKey ours;
  wire::RailKey theirs;
  std::string why;  // the latter
};

struct GpuChannel {
  std::vector<StagedBlock> outbound;  // least recently used first

  Time fetched_at{};  // when a small send's payload was last taken from the GPU

  std::uint64_t owner = 0;  // the peer's name in the cache of handles, once it has one
  std::unique_ptr<Opening> opening;
  // The regions whose memory may be in the cache of handles, by their key digests.
  std::unordered_map<std::uint64_t, std::shared_ptr<const memory::RegionDescriptor>> regions;
  Time sweep_at = never;
  rail::Traffic* traffic = nullptr;

  std::unique_ptr<Unmapped> unmapped;  // null until there is one
};

struct GpuWork {
  bool awaited = false;  // the next pass has to look at it
  std::uint32_t calls_since_pass = 0;
  List<GpuSide, Working> waiting;
  Time check_at = never;
  Time active_at{};  // when something last began or ended
  std::uint32_t blocks_made = 0;
};

struct BulkLink {
  bool sent_unconfirmed = false;  // it has carried a chunk that asked for no chunk ack
  bool refused_chunk = false;     // it was busy in this turn
  bool lent_last = false;         // the last chunk that it took was lent
};

// What the sender has learnt of pushing. push.h has the rules.
struct PushOut {
  std::uint64_t last = 0;          // the op that was pushed last
  std::uint32_t unanswered = 0;    // bytes, up to and with that op's
  std::uint32_t pulled_sizes = 0;  // a bit for each power of two whose last payload went as chunks
  std::uint8_t skipped = 0;        // after the last push, which was dropped
  std::uint8_t to_skip = 0;
};

// The push that the peer has begun and not ended.
struct PushIn {
  std::uint64_t send = 0;
  std::uint64_t receive = 0;  // the op that has taken it
  std::uint32_t length = 0;
  bool missed = false;  // a chunk has come before any op took it
};

// Whether the FIN of a pushed message can ride with the application's reply.
struct Reply {
  enum class Fin : std::uint8_t { none, waits, rides };

  Time received_at{};
  std::uint16_t streak = 0;    // so many messages in a row were answered at once with a push
  std::uint16_t required = 2;  // before a FIN waits for such an answer
  bool is_prompt = false;      // the last message was
  Fin fin = Fin::none;
};

struct BulkChannel {
  Turns pulled;  // those with chunks to send
  PushOut push_out;
  PushIn push_in;
  Reply reply;
  Time late_look_at{};
  GpuChannel gpu;
  std::string unpinned;  // why the last payload for a link that lends could not be pinned
  std::vector<std::uint64_t> forbidden;  // the ops that strict mode has to end for that reason
};

struct BulkEngine {
  Turns copying;  // those that copy directly between two processes
  List<Transfer, Working>
      quiescing;  // those that have ended, and wait for their memory to be quiet
  Time quiesce_check_at = never;
  rail::Pins pins;  // scratch
  GpuWork gpu;
};

}  // namespace polyrail::engine
