// libfabric's buffers and lists of them, as spans.
#pragma once

#include <polyrail/operation.h>
#include <sys/uio.h>

#include <cstddef>
#include <span>
#include <vector>

#include "errors.h"

namespace polyrail::fi {

inline Bytes bytes_of(const iovec& part) noexcept {
  return {static_cast<std::byte*>(part.iov_base), part.iov_len};
}

// An iovec cannot say that its bytes are only read.
inline iovec part_at(const void* buffer, std::size_t size) noexcept {
  return {.iov_base = const_cast<void*>(buffer), .iov_len = size};
}

template <typename Part>
std::span<const Part> list_at(const Part* first, std::size_t count) {
  require(count <= max_parts, FI_EINVAL, "there are more buffers than iov_limit or mr_iov_limit");
  require(first != nullptr || count == 0, FI_EINVAL, "the list of buffers is null");
  return {first, count};
}

// Gives the bytes of a list that has one part or none.
inline Bytes only_part(std::span<const iovec> parts) noexcept {
  return parts.empty() ? Bytes() : bytes_of(parts.front());
}

template <typename Span>
std::vector<Span> spans_of(std::span<const iovec> parts) {
  std::vector<Span> spans;
  spans.reserve(parts.size());
  for (const iovec& part : parts) spans.emplace_back(bytes_of(part));
  return spans;
}

}  // namespace polyrail::fi
