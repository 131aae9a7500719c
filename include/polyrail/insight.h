// What the library tells of its own work: the path of a transfer, its traffic, what became of its
// links and peers, and its caches.
#pragma once

#include <polyrail/export.h>
#include <polyrail/operation.h>
#include <polyrail/region.h>
#include <polyrail/status.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace polyrail {

struct PathOptions {
  /// Of a one-sided transfer in scattered pages or pieces: their size. 0 stands for one piece.
  std::size_t piece_bytes = 0;
  /// How long to wait for the link to open, and for the peer to describe its region.
  std::chrono::nanoseconds timeout = std::chrono::seconds(10);
  /// Where our side lives. For a one-sided transfer, `detect` stands for the same as the region.
  MemoryKind memory = MemoryKind::detect;
  std::array<std::uint64_t, 3> reserved{};
};

struct Path {
  /// ok; or timed_out; or how such a transfer would fail, such as peer_dead, revoked or slow_path.
  Status status = Status::ok;
  std::string rail{};  ///< "shm", "tcp:eth0", "verbs:mlx5_0", "self", "cuda_ipc"
  /// Through the rail's buffers: "inline" or "chunks", or "staged" with GPU memory. Straight
  /// between the two sides' memory: "mapped", "attach", "knem", "ipc" or "rdma". Later releases add
  /// more.
  std::string method{};
  bool direct = false;    ///< The method is one of the straight ones.
  bool fallback = false;  ///< A faster path was refused, as opposed to not chosen.
  std::string reason{};   ///< For people: why no faster one is taken. Empty if there is none.
  std::array<std::uint64_t, 4> reserved{};
};

/// What one rail has carried for this endpoint. Bytes are payload only. What a peer copies
/// straight to or from our regions is counted at that peer alone.
struct RailTraffic {
  std::string name;
  std::uint64_t links = 0;  ///< Links that are up now.
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  std::uint64_t bytes_direct = 0;   ///< Of both, those copied straight between the two buffers.
  std::uint64_t suspect_links = 0;  ///< Of `links`, those that have fallen silent.
  std::uint64_t lost_links = 0;     ///< Links that were up, and have failed.
  /// Not in `bytes_sent`: copies of what another link was slow with or lost, and probes.
  std::uint64_t bytes_repeated = 0;
  /// Of the send ring in a NIC's own memory: its size, or 0 if there is none; the packets that left
  /// from it, and their bytes with headers; and the times that it was full.
  std::uint64_t device_ring_size = 0;
  std::uint64_t device_ring_packets = 0;
  std::uint64_t device_ring_bytes = 0;
  std::uint64_t device_ring_full = 0;
  std::array<std::uint64_t, 1> reserved{};
};

/// One rail's connection to one peer.
struct LinkInfo {
  std::string rail{};
  std::string far_end{};  ///< For people: "192.0.2.7". Empty where there is only one.
  bool suspect = false;   ///< It has fallen silent, and other links have taken its work.
  /// As measured while several links shared a transfer; else 0.
  std::uint64_t bytes_per_second = 0;
  std::chrono::nanoseconds round_trip{};  ///< The shortest seen; 0 if unknown.
  std::array<std::uint64_t, 4> reserved{};
};

/// What has passed between this endpoint and one peer, since they last connected afresh.
struct PeerTraffic {
  Peer peer{};
  std::vector<LinkInfo> links{};  ///< Those that are up now.
  std::uint64_t bytes_sent = 0;   ///< As in RailTraffic.
  std::uint64_t bytes_received = 0;
  std::uint64_t writes = 0;  ///< Ours that succeeded, like the next two.
  std::uint64_t reads = 0;
  std::uint64_t atomics = 0;
  std::uint64_t failures = 0;       ///< Our one-sided operations that failed or were cancelled.
  std::uint64_t unfinished = 0;     ///< Our one-sided operations that have not ended.
  std::uint64_t notifications = 0;  ///< That came from the peer.
  std::uint64_t fallbacks = 0;      ///< Transfers for which we found a faster path refused.
  std::array<std::uint64_t, 8> reserved{};
};

struct Statistics {
  std::vector<RailTraffic> rails{};
  std::vector<PeerTraffic> peers{};  ///< Those that are connected, or connecting.
  std::array<std::uint64_t, 4> reserved{};
};

/// Later releases add kinds at the end. Skip one that you do not know.
enum class EventKind : std::uint8_t {
  link_up,       ///< For the first time, or again.
  link_suspect,  ///< Silent, or the last and without carrier. link_up or link_down follows.
  link_down,
  peer_up,    ///< Its first link is up.
  peer_down,  ///< It has failed, or one side has left. Its links get no events of their own.
};

struct Event {
  EventKind kind{};
  Peer peer{};
  std::string rail{};          ///< Of a link.
  std::string detail{};        ///< For people: whose it is, and the far end or the cause.
  Status status = Status::ok;  ///< Of peer_down: what its operations end with.
  std::chrono::steady_clock::time_point time{};
  std::uint64_t missed = 0;  ///< Events just before this one that were dropped unread.
  std::array<std::uint64_t, 4> reserved{};
};

/// The enumerator's name, such as "link_down".
POLYRAIL_API const char* to_string(EventKind kind) noexcept;

/// One range of pinned memory, or of a peer's GPU memory at the address that it has there.
struct CacheEntry {
  std::uintptr_t address = 0;
  std::size_t bytes = 0;
  Access access = Access::none;
  std::uint64_t users = 0;  ///< It can be evicted while this is 0.
  std::array<std::uint64_t, 2> reserved{};
};

/// The registration cache of one mechanism that pins memory, or the cache of peers' GPU handles.
struct CacheInfo {
  std::string name{};    ///< "knem", "verbs:mlx5_0", "cuda_ipc"
  bool enabled = false;  ///< If not, every use registers afresh, and counts as a miss.
  std::string detail{};  ///< For people: its bounds, or why it is not enabled.
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t evictions = 0;
  std::uint64_t invalidations = 0;    ///< Entries dropped because their memory changed.
  std::vector<CacheEntry> entries{};  ///< By address.
  std::uint64_t peak_entries = 0;     ///< The most that were open at once. Of "cuda_ipc" only.
  std::array<std::uint64_t, 7> reserved{};
};

}  // namespace polyrail
