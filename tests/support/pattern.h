// Message contents that depend on a seed and on the offset, so that a byte from another message or
// another place is noticed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace polyrail::test {

using Buffer = std::vector<std::byte>;

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

void fill(std::span<std::byte> bytes, std::uint64_t seed);
Buffer pattern(std::size_t size, std::uint64_t seed);
// Whether `bytes` are the start of the seed's pattern.
bool holds(std::span<const std::byte> bytes, std::uint64_t seed);
// Whether `bytes` are still zero, as in a new Buffer.
bool blank(std::span<const std::byte> bytes);

}  // namespace polyrail::test
