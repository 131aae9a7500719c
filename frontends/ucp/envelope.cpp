#include "envelope.h"

#include <fmt/core.h>
#include <polyrail/status.h>

#include <algorithm>
#include <cstring>

namespace polyrail::ucp {
namespace {

struct EnvelopeHead {
  Contents contents;
  std::uint16_t length;
  std::uint16_t inverse;  // of the length, which nothing else could check before it is used
};

// MPICH copies this much of every address, whatever its length.
constexpr std::size_t least_address_room = 4096;

}  // namespace

Envelope seal(Contents contents, ConstBytes bytes) {
  const EnvelopeHead head{.contents = contents,
                          .length = static_cast<std::uint16_t>(bytes.size()),
                          .inverse = static_cast<std::uint16_t>(~bytes.size())};
  if (head.length != bytes.size()) throw Error(Status::unsupported, "the key is too long");
  const std::size_t size = sizeof head + bytes.size();
  auto* const start =
      new std::byte[std::max(size, contents == Contents::address ? least_address_room : 0)]{};
  std::memcpy(start, &head, sizeof head);
  std::ranges::copy(bytes, start + sizeof head);
  return {.start = start, .size = size};
}

void free_envelope(void* start) noexcept { delete[] static_cast<std::byte*>(start); }

ConstBytes unseal(Contents contents, const void* start) {
  EnvelopeHead head{};
  if (start != nullptr) std::memcpy(&head, start, sizeof head);
  if (head.contents != contents || (head.length ^ head.inverse) != UINT16_MAX) {
    throw Error(Status::invalid_argument,
                fmt::format("the {} is damaged, or comes from a process that runs on UCX itself. "
                            "Start every process with `polyrail run`",
                            contents == Contents::address ? "address" : "key"));
  }
  return {static_cast<const std::byte*>(start) + sizeof head, head.length};
}

}  // namespace polyrail::ucp
