// The sizes and bytes of simulated transfers.
#pragma once

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

#include "models/sim_network.h"

namespace polyrail::sim {

// What a buffer is filled with once it has been handed back.
inline constexpr std::byte reused{0xdd};

// A window on fixed noise, which starts elsewhere for each transfer.
inline ConstBytes contents(std::size_t number, std::size_t size) {
  static const std::vector<std::byte> noise = [] {
    std::vector<std::byte> bytes(1 << 18);
    std::mt19937 random(1);
    std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
    return bytes;
  }();
  return std::span(noise).subspan((number * 131) % (1 << 16), size);
}

// Whether `other` starts with `one`.
inline bool same(ConstBytes one, ConstBytes other) {
  return one.empty() || std::memcmp(one.data(), other.data(), one.size()) == 0;
}

inline void reuse(Bytes buffer) {
  if (!buffer.empty()) std::memset(buffer.data(), std::to_integer<int>(reused), buffer.size());
}

inline bool untouched(ConstBytes bytes) {
  return bytes.empty() || (bytes[0] == reused && same(bytes.subspan(1), bytes));
}

inline std::size_t pick_size(Network& network) {
  return network.below(network.one_of({1, 64, 64, 2000, 12'000, 12'000, 40'000, 120'000}));
}

}  // namespace polyrail::sim
