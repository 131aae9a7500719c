// What a message is matched by.
#pragma once

#include <cstdint>

#include "engine/core/op.h"

namespace polyrail::engine {

inline constexpr std::uint32_t any_source = any_peer.index;

struct Key {
  std::uint64_t tag = 0;
  std::uint32_t source = any_source;
  bool tagged = false;
  std::uint8_t pattern = 0;  // keeps the keys of different masks apart in one table

  friend bool operator==(const Key&, const Key&) = default;
};

// The high bits of the hash are the well-mixed ones.
inline std::uint64_t hash_of(const Key& key) noexcept {
  return (key.tag + (key.source * 0xd6e8feb86659fd93U)) * 0x9e3779b97f4a7c15U;
}

[[gnu::always_inline]] inline bool fits(const Key& wanted, std::uint64_t ignore,
                                        const Key& message) noexcept {
  return wanted.tagged == message.tagged && ((wanted.tag ^ message.tag) & ~ignore) == 0 &&
         (wanted.source == any_source || wanted.source == message.source);
}

inline Key key_of(const Op& op) noexcept {
  return {.tag = op.result.tag, .source = op.result.peer.index, .tagged = op.result.tagged};
}

// A pattern says which parts of a message's key a receive looks at.
struct Pattern {
  std::uint64_t ignore = 0;
  bool directed = false;

  friend bool operator==(const Pattern&, const Pattern&) = default;
  [[nodiscard]] Key reduce(const Key& key) const noexcept {
    return {.tag = key.tag & ~ignore,
            .source = directed ? key.source : any_source,
            .tagged = key.tagged};
  }
};

inline Pattern pattern_of(const Key& wanted, std::uint64_t ignore) noexcept {
  return {.ignore = ignore, .directed = wanted.source != any_source};
}

}  // namespace polyrail::engine
