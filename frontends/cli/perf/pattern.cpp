// Writes and checks a message's contents, in loops that the compiler vectorises.
#include "perf/pattern.h"

#include <endian.h>

#include <cstring>

#include "fail.h"

namespace polyrail::cli {
namespace {

constexpr std::size_t word_bytes = sizeof(std::uint64_t);
// The step is odd, so that no two words of a message are equal.
constexpr std::uint64_t step = 0x9e3779b97f4a7c15;

// SplitMix64's output function: one to one, and every input bit reaches every output bit.
std::uint64_t mix(std::uint64_t value) {
  value += step;
  value = (value ^ (value >> 30U)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27U)) * 0x94d049bb133111eb;
  return value ^ (value >> 31U);
}

}  // namespace

Pattern::Pattern(std::uint64_t round, std::uint64_t message)
    : message_(message), key_(mix(mix(round) + message)) {}

std::uint64_t Pattern::word(std::size_t index) const { return key_ + (index * step); }

std::byte Pattern::byte(std::size_t offset) const {
  return static_cast<std::byte>(word(offset / word_bytes) >> (8 * (offset % word_bytes)));
}

void Pattern::fill(Bytes buffer) const {
  // The loop works on a copy, because for all the compiler knows the stores could change *this.
  const Pattern pattern = *this;
  const std::size_t words = buffer.size() / word_bytes;
  for (std::size_t i = 0; i < words; ++i) {
    const std::uint64_t value = htole64(pattern.word(i));
    std::memcpy(&buffer[i * word_bytes], &value, word_bytes);
  }
  for (std::size_t i = words * word_bytes; i < buffer.size(); ++i) buffer[i] = byte(i);
}

std::optional<std::size_t> Pattern::first_mismatch(ConstBytes buffer) const {
  const std::size_t words = buffer.size() / word_bytes;
  std::uint64_t difference = 0;
  for (std::size_t i = 0; i < words; ++i) {
    std::uint64_t value = 0;
    std::memcpy(&value, &buffer[i * word_bytes], word_bytes);
    difference |= le64toh(value) ^ word(i);
  }
  for (std::size_t i = difference == 0 ? words * word_bytes : 0; i < buffer.size(); ++i) {
    if (buffer[i] != byte(i)) return i;
  }
  // Bytes that were wrong at first and are right now landed after their completion, which is no
  // better.
  if (difference != 0) return 0;
  return std::nullopt;
}

void Pattern::check(ConstBytes buffer) const {
  if (const auto offset = first_mismatch(buffer)) {
    fail("verification failed: message {} is wrong at byte {} of {}", message_, *offset,
         buffer.size());
  }
}

}  // namespace polyrail::cli
