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

// Copies from `Width` to twice as many bytes, as two stretches that may overlap.
template <std::size_t Width>
[[gnu::always_inline]] inline void copy_ends(std::byte* to, const std::byte* from,
                                             std::size_t length) noexcept {
  std::memcpy(to, from, Width);
  std::memcpy(to + length - Width, from + length - Width, Width);
}

inline constexpr std::size_t short_copy_bytes = 64;

// Copies up to short_copy_bytes, with no call.
[[gnu::always_inline]] inline void copy_short(std::byte* to, const std::byte* from,
                                              std::size_t length) noexcept {
  if (length - 8 <= 8) [[likely]] {
    copy_ends<8>(to, from, length);
  } else if (length > 32) {
    copy_ends<32>(to, from, length);
  } else if (length > 16) {
    copy_ends<16>(to, from, length);
  } else if (length >= 4) {
    copy_ends<4>(to, from, length);
  } else if (length != 0) {
    copy_ends<1>(to, from, length);
    to[length / 2] = from[length / 2];
  }
}

// Is like memcpy, but takes null with a zero length, and spares the smallest messages the call.
[[gnu::always_inline]] inline void copy_bytes(std::byte* to, const std::byte* from,
                                              std::size_t length) noexcept {
  if (length <= short_copy_bytes) [[likely]] {
    copy_short(to, from, length);
  } else {
    std::memcpy(to, from, length);
  }
}

// Is like copy_bytes(), but writes the first bytes last. They may lie in a cache line that another
// core polls, and that it would take away again while the rest is being copied.
[[gnu::always_inline]] inline void copy_front_last(std::byte* to, const std::byte* from,
                                                   std::size_t length) noexcept {
  constexpr std::size_t front = 48;
  if (length <= short_copy_bytes) [[likely]]
    return copy_short(to, from, length);
  std::memcpy(to + front, from + front, length - front);
  std::memcpy(to, from, front);
}

// The address `ahead` of the given one need not be valid.
inline void prefetch_to_write(const std::byte* from, std::size_t ahead = 0) noexcept {
  const auto* const address =
      reinterpret_cast<const std::byte*>(reinterpret_cast<std::uintptr_t>(from) + ahead);
#if defined(__x86_64__)
  // The builtin needs a -march for this. A CPU without the instruction takes it as a no-op.
  asm volatile("prefetchw %0" : : "m"(*address));
#else
  __builtin_prefetch(address, 1);
#endif
}

// Writes a byte back unchanged, which leaves its cache line modified in this core. The memory is
// writable, and nobody else writes the byte meanwhile.
[[gnu::always_inline]] inline void dirty_line(const std::byte* byte) noexcept {
  std::byte* const place = const_cast<std::byte*>(byte);  // NOLINT(*-const-cast)
#if defined(__x86_64__)
  // One instruction asks for the line once. A load and a store would ask twice.
  asm volatile("orb $0, %0" : "+m"(*place) : : "cc");
#else
  *static_cast<volatile std::byte*>(place) = *place;
#endif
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
