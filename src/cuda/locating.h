// What the driver says of a pointer.
#pragma once

#include <array>
#include <cstdint>

#include "cuda/calls.h"

namespace polyrail::cuda {

// The driver writes values of up to 8 bytes, and zeros for a pointer that it does not know.
template <std::size_t Count>
abi::Result query(abi::Pointer address, std::array<abi::Attribute, Count> wanted,
                  std::array<std::uint64_t, Count>& values) noexcept {
  std::array<void*, Count> slots{};
  values = {};
  for (std::size_t i = 0; i < Count; ++i) slots[i] = &values[i];
  return calls().attributes(Count, wanted.data(), slots.data(), address);
}

// Throws Error.
template <typename... Attributes>
auto attributes_of(abi::Pointer address, Attributes... wanted) {
  std::array<std::uint64_t, sizeof...(wanted)> values{};
  const abi::Result result = query(address, std::array{wanted...}, values);
  if (result != abi::result::success) throw failure_of(calls().attributes.symbol, result);
  return values;
}

// A piece is one physical allocation of VMM memory, at the address where it is mapped.
struct Piece {
  abi::Pointer base = 0;
  std::size_t bytes = 0;
};

// Returns the piece that holds the address. Some context must be current. Throws Error.
Piece piece_at(abi::Pointer address);

// Makes cudaMemcpy() and cudaMemset() on this memory return only once they are done, and waits for
// those that have returned early. VMM and pool memory do not take the attribute for that, so a flag
// is set on whole contexts instead. It is defined in ordering.cpp. Throws Error.
void make_copies_synchronous(abi::Pointer address, abi::Context owner, bool takes_attribute);

[[noreturn]] void throw_bad_address(abi::Pointer address, const char* why);

}  // namespace polyrail::cuda
