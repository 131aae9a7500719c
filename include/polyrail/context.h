// A process's rails, settings and exposed memory.
#pragma once

#include <polyrail/config.h>
#include <polyrail/export.h>
#include <polyrail/insight.h>
#include <polyrail/operation.h>
#include <polyrail/region.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace polyrail {

namespace runtime {
class Host;
}

/// The library's version, as "major.minor.patch".
POLYRAIL_API const char* version() noexcept;

struct RailInfo {
  std::string name;        ///< "shm", "tcp:eth0"
  bool available = false;  ///< Found, usable and selected.
  std::string detail;      ///< For people: what it offers, or why it is absent.
  std::array<std::uint64_t, 4> reserved{};
};

struct SettingInfo {
  std::string name;    ///< "POLYRAIL_PEER_TIMEOUT"
  std::string value;   ///< In effect, in a form that the variable accepts.
  std::string source;  ///< "default", "environment" or "code"
  std::string description;
  std::array<std::uint64_t, 4> reserved{};
};

/// Thread-safe. Copies share one context, which lasts as long as any copy, endpoint, region or
/// allocation does.
class POLYRAIL_API Context {
 public:
  /// Reads the settings and finds the rails. Throws Error for a bad setting.
  explicit Context(const Config& config = {});

  /// Every rail that was looked for, present or not. The row "cuda" is available if the CUDA driver
  /// is installed, so that GPU memory can work over any rail. Finding that out does not load it.
  [[nodiscard]] std::vector<RailInfo> rails() const;
  [[nodiscard]] std::vector<SettingInfo> settings() const;
  /// One for each mechanism that pins memory, and "cuda_ipc" once GPU memory has been seen.
  [[nodiscard]] std::vector<CacheInfo> caches() const;

  /// `cuda` if the CPU cannot touch the buffer, else `host`. Throws Error for freed GPU memory.
  [[nodiscard]] MemoryKind memory_kind(ConstBytes buffer) const;
  /// Whether the buffer starts in CUDA's managed memory, which memory_kind() counts as `host`.
  [[nodiscard]] bool is_managed(ConstBytes buffer) const;

  /// Memory that peers on this host copy to and from with no system call. Throws Error.
  [[nodiscard]] Memory allocate(std::size_t bytes) const;
  /// Lets whoever has the region's key or id reach the buffer. It pins and touches no page. Unless
  /// the region is `remappable`, the buffer must be neither unmapped nor discarded until the region
  /// is revoked. Throws Error.
  [[nodiscard]] Region expose(Bytes buffer, Access access, const RegionOptions& options = {}) const;
  /// Exposes up to max_parts buffers as one region. The list itself is copied.
  [[nodiscard]] Region expose(std::span<const Bytes> buffers, Access access,
                              const RegionOptions& options = {}) const;

 private:
  friend class DatagramEndpoint;
  friend class Endpoint;
  std::shared_ptr<runtime::Host> host_;
};

}  // namespace polyrail
