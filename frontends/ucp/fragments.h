// A message that is packed, or very long, travels as a series of the library's messages. The first
// has the caller's tag, so it keeps its place in the order of matching, and its `data` describes
// the series. The others have an internal tag, and their offset as `data`.
#pragma once

#include <polyrail/operation.h>

#include <cstddef>
#include <cstdint>

namespace polyrail::ucp {

// This bounds what a receiver stages, if it unpacks what its sender did not pack.
inline constexpr std::size_t long_fragment = std::size_t{16} << 20U;
// This is within the library's eager limit on every link.
inline constexpr std::size_t most_eager_bytes = std::size_t{16} << 10U;
// A packed fragment stays in the cache. Unpacking overlaps with packing only from the second on, so
// a message of a few fragments has shorter ones.
constexpr std::size_t packed_fragment(std::size_t message_bytes) noexcept {
  const bool is_few = message_bytes > most_eager_bytes && message_bytes <= 8 * most_eager_bytes;
  return is_few ? most_eager_bytes / 2 : most_eager_bytes;
}
constexpr bool is_eager(Level level, std::size_t bytes) noexcept {
  return level == Level::reusable && bytes <= most_eager_bytes;
}
// No offset is this large. It tells the receiver that the sender has given up.
inline constexpr std::uint64_t no_more_fragments = UINT64_MAX;

class Series {
 public:
  static constexpr std::size_t most_bytes = (std::size_t{1} << 40U) - 1;

  explicit Series(std::uint64_t data) noexcept : data_(data) {}
  Series(std::size_t bytes, bool is_packed, std::uint64_t serial) noexcept
      : data_((bytes << size_shift) | (is_packed ? packed_bit : 0) | (serial % packed_bit)) {}

  [[nodiscard]] std::uint64_t data() const noexcept { return data_; }
  [[nodiscard]] std::size_t bytes() const noexcept { return data_ >> size_shift; }
  // Packed fragments may be shorter than fragment_bytes(). Of others, only the last may be.
  [[nodiscard]] bool is_packed() const noexcept { return (data_ & packed_bit) != 0; }
  [[nodiscard]] std::size_t fragment_bytes() const noexcept {
    return is_packed() ? packed_fragment(bytes()) : long_fragment;
  }
  // The first tag is mixed in, since the serial number comes round after 8 million series.
  [[nodiscard]] Tag later_tag(std::uint64_t first_tag) const noexcept {
    return Tag::internal((first_tag * 0x9e3779b97f4a7c15U + data_) | (std::uint64_t{1} << 63U));
  }

 private:
  static constexpr unsigned size_shift = 24;
  static constexpr std::uint64_t packed_bit = std::uint64_t{1} << 23U;

  std::uint64_t data_;
};

}  // namespace polyrail::ucp
