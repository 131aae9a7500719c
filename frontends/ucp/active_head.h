// An active message starts with its head: one message of the library, which holds the data and then
// the caller's header. Long data travel apart, as a payload, and the head describes them instead.
#pragma once

#include <polyrail/operation.h>

#include <cstddef>
#include <cstdint>

namespace polyrail::ucp {

inline constexpr Tag head_tag = Tag::internal(1);
inline constexpr std::size_t most_header_bytes = std::size_t{16} << 10U;
inline constexpr std::size_t most_inline_bytes = std::size_t{16} << 10U;

// This is the `data` of the library's message.
struct Head {
  std::uint16_t id;
  std::uint16_t header_bytes;
  bool wants_reply;
  bool is_eager;  // the handler must get the data, however they travel
  bool has_payload;
  std::uint8_t unused = 0;
};

struct Payload {
  std::uint64_t bytes;
  std::uint64_t serial;

  [[nodiscard]] Tag tag() const noexcept {
    return Tag::internal(serial | (std::uint64_t{1} << 62U));
  }
};

}  // namespace polyrail::ucp
