// The settings of a context. docs/settings.md lists their defaults and ranges.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace polyrail {

enum class LogLevel : std::uint8_t { off, error, warn, info, debug };

/// How large transfers cross shared memory.
enum class ShmCopy : std::uint8_t {
  automatic,  ///< Whichever way works and is fastest.
  attach,     ///< Cross-memory attach wherever it works, and memory cannot be mapped.
  bounce,     ///< Always through the ring.
  knem,       ///< KNEM wherever it works, and memory cannot be mapped.
};

/// Whether registrations of pinned memory are kept for their next use.
enum class CacheMode : std::uint8_t {
  off,
  on,       ///< Making the context fails if there can be no cache.
  attempt,  ///< "try": go on without a cache if there can be none.
};

/// A field left empty takes its POLYRAIL_* variable, and failing that its default.
/// Name the fields that you set: `Config{.rails = "shm"}`.
struct Config {
  /// POLYRAIL_RAILS: "shm,tcp:eth0" selects, "tcp" is every TCP rail, a leading "^" excludes.
  std::optional<std::string> rails{};
  /// POLYRAIL_LOG: how much goes to stderr.
  std::optional<LogLevel> log{};
  /// POLYRAIL_PEER_TIMEOUT: how long a peer may be out of reach before its operations fail.
  std::optional<std::chrono::nanoseconds> peer_timeout{};
  /// POLYRAIL_SPIN: how long a blocking wait polls before it sleeps.
  std::optional<std::chrono::nanoseconds> spin{};
  /// POLYRAIL_EAGER_CREDIT: bytes of unmatched messages that one peer may store here. As much again
  /// may be kept for a moment of large ones.
  std::optional<std::uint64_t> eager_credit{};
  /// POLYRAIL_SHM_COPY
  std::optional<ShmCopy> shm_copy{};
  /// POLYRAIL_SHM_PTRACER: where Yama forbids cross-memory attach between siblings, allow it to
  /// the parent process and all its descendants. They can then also trace this process.
  std::optional<bool> shm_ptracer{};

  /// POLYRAIL_STRICT: fail with `slow_path`, instead of falling back when a faster path is refused.
  std::optional<bool> strict{};
  /// POLYRAIL_CACHE
  std::optional<CacheMode> cache{};
  /// POLYRAIL_CACHE_ALIGNMENT: cached registrations start and end on a multiple of this.
  std::optional<std::uint64_t> cache_alignment{};
  /// POLYRAIL_CACHE_ENTRIES: the most in one cache. 0 stands for 90% of the device's limit.
  std::optional<std::uint64_t> cache_entries{};
  /// POLYRAIL_CACHE_BYTES: the most in one cache. 0 stands for 90% of the device's limit, and of
  /// the limit on locked memory.
  std::optional<std::uint64_t> cache_bytes{};

  /// POLYRAIL_REPORT: each endpoint prints its traffic per rail to stderr when it closes.
  std::optional<bool> report{};
  /// POLYRAIL_CUDA_HANDLES: the most allocations of peers' GPU memory that stay mapped. With 0,
  /// each is closed when its transfer ends.
  std::optional<std::uint64_t> cuda_handles{};
  /// POLYRAIL_CUDA_STAGING: the most host memory that is pinned to stage GPU memory.
  std::optional<std::uint64_t> cuda_staging{};

  /// POLYRAIL_RDMA: whether RDMA devices move large payloads straight between the two buffers.
  /// If not, they carry copies.
  std::optional<bool> rdma{};
  /// POLYRAIL_VERBS_DEVICE_MEMORY: the size of an endpoint's send ring in each NIC's own memory,
  /// rounded up to 64 bytes. With 0 there is none.
  std::optional<std::uint64_t> verbs_device_memory{};
  /// POLYRAIL_VERBS_TRAFFIC_CLASS: the traffic class byte of RoCE packets.
  std::optional<std::uint64_t> verbs_traffic_class{};
  /// POLYRAIL_SHM_DIRECTORY: where peers in other network namespaces of this host meet for shm.
  /// An absolute path, or "none".
  std::optional<std::string> shm_directory{};
  /// POLYRAIL_FETCH_UNMATCHED: the largest unmatched message that is stored here, beyond the eager
  /// limit and the credit, to free a sender that is blocked. With 0, such a sender waits. Our own
  /// lone sends over TCP of up to that size, and 63 KiB, then leave at once and cannot be
  /// cancelled.
  std::optional<std::uint64_t> fetch_unmatched{};
};

}  // namespace polyrail
