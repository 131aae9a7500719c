// A region's key as bytes. docs/protocol.md gives the format.
#pragma once

#include <polyrail/operation.h>
#include <polyrail/region.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "wire/frame.h"

namespace polyrail::wire {

// One buffer of a region, and what each rail that holds it knows it by.
struct Place {
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  std::vector<RailKey> rails{};
  // Its index in the list of buffers that was exposed. If empty, that is its index in the key.
  std::optional<std::uint16_t> number{};
};

inline constexpr std::uint32_t no_slot = UINT32_MAX;

struct RegionKey {
  std::uint64_t id = 0;
  std::uint64_t generation = 0;
  std::uint32_t slot = no_slot;  // on the owner's region directory
  Access access = Access::none;
  bool by_address = false;
  bool counted = false;
  bool blind_atomics = false;      // as in RegionOptions
  bool unaligned_atomics = false;  // as in RegionOptions
  bool migrates = false;           // some of it is managed memory, which no peer copies with
  std::vector<Place> places{};     // none is empty; by address, they ascend and do not overlap
};

std::vector<std::byte> encode_key(const RegionKey& key);
// Throws Error.
RegionKey decode_key(ConstBytes bytes);

// What the owner's region directory holds while exactly this key is good. Never 0.
std::uint64_t key_digest_of(ConstBytes key) noexcept;

}  // namespace polyrail::wire
