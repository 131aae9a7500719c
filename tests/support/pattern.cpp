#include "support/pattern.h"

#include <cstring>

namespace polyrail::test {
namespace {

constexpr std::uint64_t step = 0x9e3779b97f4a7c15U;

std::uint64_t first_word(std::uint64_t seed) {
  const std::uint64_t word = (seed + 1) * 0xbf58476d1ce4e5b9U;
  return word ^ (word >> 29U);
}

}  // namespace

void fill(std::span<std::byte> bytes, std::uint64_t seed) {
  std::uint64_t word = first_word(seed);
  std::byte* at = bytes.data();
  for (std::size_t left = bytes.size() / 8; left != 0; --left, at += 8, word += step) {
    std::memcpy(at, &word, 8);
  }
  const std::uint64_t last = word;
  if (bytes.size() % 8 != 0) std::memcpy(at, &last, bytes.size() % 8);
}

Buffer pattern(std::size_t size, std::uint64_t seed) {
  Buffer buffer(size);
  fill(buffer, seed);
  return buffer;
}

bool holds(std::span<const std::byte> bytes, std::uint64_t seed) {
  std::uint64_t word = first_word(seed);
  std::uint64_t difference = 0;
  const std::byte* at = bytes.data();
  for (std::size_t left = bytes.size() / 8; left != 0; --left, at += 8, word += step) {
    std::uint64_t found = 0;
    std::memcpy(&found, at, 8);
    difference |= found ^ word;
  }
  const std::uint64_t last = word;
  return difference == 0 &&
         (bytes.size() % 8 == 0 || std::memcmp(at, &last, bytes.size() % 8) == 0);
}

bool blank(std::span<const std::byte> bytes) {
  return bytes.empty() || (bytes.front() == std::byte{} &&
                           std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

}  // namespace polyrail::test
