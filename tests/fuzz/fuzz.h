// What the fuzz targets share. A target takes any bytes, and throws or aborts if they break a
// promise.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "simulation/check.h"

namespace polyrail::fuzz {

using Buffer = std::vector<std::byte>;
using sim::check;

struct Target {
  std::string_view name;
  void (*run)(ConstBytes input);
  std::vector<Buffer> (*seeds)();
};

extern const Target engine_target, frames_target, handshake_target, packets_target, address_target,
    key_target, settings_target;

inline constexpr std::array targets{&engine_target,  &frames_target,  &handshake_target,
                                    &packets_target, &address_target, &key_target,
                                    &settings_target};

// Fills memory that no peer may read or write. A run of it proves a leak or a gap.
inline constexpr std::byte hidden{0xc7};
// Fills whatever is meant to travel.
inline constexpr std::byte plain{0x11};

// Quick in an unoptimised build too.
inline void fill(Bytes bytes, std::byte value) {
  if (!bytes.empty()) std::memset(bytes.data(), std::to_integer<int>(value), bytes.size());
}

inline bool has_hidden(ConstBytes bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return text.find("\xc7\xc7\xc7\xc7\xc7\xc7\xc7\xc7") != std::string_view::npos;
}

inline bool is_all(ConstBytes bytes, std::byte value) {
  return bytes.empty() ||
         (bytes[0] == value && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

// Reads choices off the input. Past its end each is 0, which stands for the ordinary one.
class Input {
 public:
  explicit Input(ConstBytes bytes) : rest_(bytes) {}

  [[nodiscard]] bool empty() const { return rest_.empty(); }
  [[nodiscard]] ConstBytes rest() const { return rest_; }

  ConstBytes take(std::size_t most) {
    const ConstBytes taken = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }

  std::uint64_t below(std::uint64_t bound) {
    if (bound <= 1) return 0;
    std::uint64_t value = 0;
    for (std::uint64_t left = bound - 1; left != 0; left >>= 8U) value = (value << 8U) | byte();
    return value % bound;
  }
  std::uint8_t byte() { return empty() ? 0 : std::to_integer<std::uint8_t>(take(1)[0]); }
  bool one_in(unsigned count) { return below(count) == count - 1; }

  template <typename List>
  auto& pick(List& list) {
    return *std::next(std::begin(list), static_cast<std::ptrdiff_t>(below(std::size(list))));
  }
  template <typename Value>
  Value pick(std::initializer_list<Value> list) {
    return list.begin()[below(list.size())];
  }

  // Near an edge that a check could get wrong.
  std::uint64_t awkward() {
    const std::uint64_t power = std::uint64_t{1} << below(64);
    return pick<std::uint64_t>({0, power, 0 - power}) + below(5) - 2;
  }

 private:
  ConstBytes rest_;
};

template <typename... Values>
void append(Buffer& to, const Values&... values) {
  to.resize(to.size() + (sizeof values + ...));
  std::byte* at = to.data() + to.size() - (sizeof values + ...);
  ((at = store(at, values)), ...);
}

inline void append_bytes(Buffer& to, ConstBytes bytes) {
  to.resize(to.size() + bytes.size());
  std::ranges::copy(bytes, Bytes(to).last(bytes.size()).begin());
}

template <typename... Values>
Buffer bytes_of(const Values&... values) {
  Buffer bytes;
  append(bytes, values...);
  return bytes;
}

// Seeds for a target that reads its input as choices.
inline std::vector<Buffer> random_scripts(std::size_t count, std::size_t length) {
  std::mt19937 random(1);
  std::vector<Buffer> scripts(count, Buffer(length));
  for (Buffer& script : scripts)
    std::ranges::generate(script, [&] { return static_cast<std::byte>(random()); });
  return scripts;
}

}  // namespace polyrail::fuzz
