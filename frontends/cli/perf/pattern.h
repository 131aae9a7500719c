// The contents of messages under --verify.
#pragma once

#include <polyrail/operation.h>

#include <cstddef>
#include <cstdint>
#include <optional>

namespace polyrail::cli {

// A pattern differs from message to message, and from word to word within one, so that stale,
// misplaced and damaged bytes all show. It is the same on hosts of either byte order.
class Pattern {
 public:
  Pattern(std::uint64_t round, std::uint64_t message);

  void fill(Bytes buffer) const;
  // Gives the offset of the first byte that fill() would not have written.
  [[nodiscard]] std::optional<std::size_t> first_mismatch(ConstBytes buffer) const;
  // Throws if any byte is not what fill() would have written.
  void check(ConstBytes buffer) const;

 private:
  [[nodiscard]] std::uint64_t word(std::size_t index) const;
  [[nodiscard]] std::byte byte(std::size_t offset) const;

  std::uint64_t message_;
  std::uint64_t key_;
};

}  // namespace polyrail::cli
