// A process's rails and settings.
#pragma once

#include <polyrail/config.h>
#include <polyrail/export.h>

#include <array>
#include <cstdint>
#include <memory>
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

/// Thread-safe. Copies share one context, which lasts as long as any copy or endpoint does.
class POLYRAIL_API Context {
 public:
  /// Reads the settings and finds the rails. Throws Error for a bad setting.
  explicit Context(const Config& config = {});

  /// Every rail that was looked for, present or not.
  [[nodiscard]] std::vector<RailInfo> rails() const;
  [[nodiscard]] std::vector<SettingInfo> settings() const;

 private:
  friend class Endpoint;
  std::shared_ptr<runtime::Host> host_;
};

}  // namespace polyrail
