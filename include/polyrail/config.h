// The settings of a context. docs/settings.md lists their defaults and ranges.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace polyrail {

enum class LogLevel : std::uint8_t { off, error, warn, info, debug };

/// How large messages cross shared memory.
enum class ShmCopy : std::uint8_t {
  automatic,  ///< Whichever of the two works and measures faster.
  attach,     ///< Cross-memory attach wherever it works.
  bounce,     ///< Always through the ring.
};

/// A field left empty takes its POLYRAIL_* variable, and failing that its default.
/// Name the fields that you set: `Config{.rails = "shm"}`.
struct Config {
  /// Tells a later library which fields this program knows. Leave it as it is.
  std::uint32_t layout = 1;

  /// POLYRAIL_RAILS: "shm,tcp:eth0" selects, "tcp" is every TCP rail, a leading "^" excludes.
  std::optional<std::string> rails{};
  /// POLYRAIL_LOG: how much goes to stderr.
  std::optional<LogLevel> log{};
  /// POLYRAIL_PEER_TIMEOUT: how long a peer may be out of reach before its operations fail.
  std::optional<std::chrono::nanoseconds> peer_timeout{};
  /// POLYRAIL_SPIN: how long a blocking wait polls before it sleeps.
  std::optional<std::chrono::nanoseconds> spin{};
  /// POLYRAIL_EAGER_CREDIT: bytes of unmatched messages that one peer may store here.
  std::optional<std::uint64_t> eager_credit{};
  /// POLYRAIL_SHM_COPY
  std::optional<ShmCopy> shm_copy{};
  /// POLYRAIL_SHM_PTRACER: where Yama forbids cross-memory attach between siblings, allow it to
  /// the parent process and its descendants.
  std::optional<bool> shm_ptracer{};
};

}  // namespace polyrail
