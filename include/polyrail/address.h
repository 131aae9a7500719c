// What one endpoint needs to reach another.
#pragma once

#include <polyrail/export.h>

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace polyrail {

/// An endpoint's self-contained, versioned name. The application carries it to its peers.
/// It holds the secret that admits them, so share it as you would a password.
class POLYRAIL_API Address {
 public:
  static constexpr std::size_t compact_bytes = 64;

  /// Takes the result of bytes() or of compact(). Throws Error if it is damaged.
  static Address from_bytes(std::span<const std::byte> bytes);
  /// Takes the result of text(). Throws Error if it is damaged.
  static Address from_text(std::string_view text);

  [[nodiscard]] std::span<const std::byte> bytes() const noexcept { return bytes_; }
  /// One printable word.
  [[nodiscard]] std::string text() const;
  /// A form of fixed size that names the same endpoint, with as many IP addresses as fit.
  [[nodiscard]] std::array<std::byte, compact_bytes> compact() const;

 private:
  explicit Address(std::span<const std::byte> bytes) : bytes_(bytes.begin(), bytes.end()) {}

  std::vector<std::byte> bytes_;
};

}  // namespace polyrail
