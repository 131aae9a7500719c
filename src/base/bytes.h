// Copying to and from bytes of any alignment.
#pragma once

#include <polyrail/operation.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace polyrail {

static_assert(std::endian::native == std::endian::little, "the wire format is little-endian");

template <typename T>
T load(const std::byte* from) noexcept {
  static_assert(std::is_trivially_copyable_v<T>);
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Returns the first byte after the value.
template <typename T>
std::byte* store(std::byte* to, const T& value) noexcept {
  static_assert(std::has_unique_object_representations_v<T>, "padding would leak memory");
  std::memcpy(to, &value, sizeof value);
  return to + sizeof value;
}

// memcpy that takes null with a zero length, and spares the smallest messages the call.
inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t length) noexcept {
  if (length >= 8 && length <= 16) {
    const auto head = load<std::uint64_t>(from);
    const auto tail = load<std::uint64_t>(from + length - 8);
    store(to, head);
    store(to + length - 8, tail);
  } else if (length != 0) {
    std::memcpy(to, from, length);
  }
}

// Copies the parts end to end, and returns the first byte after them.
inline std::byte* gather(std::byte* to, std::span<const Bytes> parts) noexcept {
  for (const Bytes part : parts) {
    copy_bytes(to, part.data(), part.size());
    to += part.size();
  }
  return to;
}

// Fills the parts in order, and returns the first byte that was not used.
inline const std::byte* scatter(std::span<const Bytes> parts, const std::byte* from) noexcept {
  for (const Bytes part : parts) {
    copy_bytes(part.data(), from, part.size());
    from += part.size();
  }
  return from;
}

inline std::size_t total_bytes(std::span<const Bytes> parts) noexcept {
  std::size_t total = 0;
  for (const Bytes part : parts) total += part.size();
  return total;
}

// `unit` is a power of two.
constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) & ~(unit - 1);
}

}  // namespace polyrail
