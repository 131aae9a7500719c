#include "wire/key.h"

#include <fmt/core.h>
#include <polyrail/status.h>

#include "base/bytes.h"
#include "base/hash.h"
#include "wire/mix_up.h"
#include "wire/reader.h"

namespace polyrail::wire {
namespace {

// The top bit tells a key from an address.
constexpr std::uint8_t key_version = 0x81;
constexpr unsigned key_rights = 0x07;
constexpr unsigned key_by_address = 0x08;
constexpr unsigned key_counted = 0x10;
constexpr unsigned key_blind_atomics = 0x20;
constexpr unsigned key_unaligned_atomics = 0x40;
constexpr unsigned key_migrates = 0x80;

struct KeyHead {
  std::uint8_t version = key_version;
  std::uint8_t flags = 0;
  std::uint16_t places = 0;
  std::uint32_t slot = 0;
  std::uint64_t id = 0;
  std::uint64_t generation = 0;
};

using PlaceNumber = std::uint16_t;
constexpr std::size_t place_head_bytes = 17;
constexpr std::uint8_t rail_value_bytes = 32;

void check_key(bool holds, std::string_view otherwise) {
  if (holds) return;
  throw Error(Status::damaged_key,
              fmt::format("the key is damaged: {}; pass it on whole and unchanged", otherwise));
}

// Entries of unknown kinds, and bytes after the known fields of an entry, are for later releases.
Place read_place(Reader& reader) {
  Place place{.address = reader.read<std::uint64_t>(), .length = reader.read<std::uint64_t>()};
  for (auto entries = reader.read<std::uint8_t>(); entries > 0; --entries) {
    const auto kind = reader.read<std::uint8_t>();
    Reader entry(reader.take(reader.read<std::uint8_t>()));
    const RailKey rail{.kind = kind,
                       .base = entry.read<std::uint64_t>(),
                       .length = entry.read<std::uint64_t>(),
                       .key = entry.read<std::uint64_t>(),
                       .fork_phase = entry.read<std::uint64_t>()};
    if (entry.complete()) place.rails.push_back(rail);
  }
  check_key(reader.complete(), "it is cut short");
  return place;
}

void check_places(const RegionKey& key) {
  std::uint64_t total = 0;
  std::uint64_t end = 0;
  for (const Place& place : key.places) {
    check_key(place.length != 0 && place.length <= PTRDIFF_MAX - total &&
                  place.address <= UINT64_MAX - place.length &&
                  (!key.by_address || place.address >= end),
              "its buffers are impossible");
    total += place.length;
    end = place.address + place.length;
  }
}

// The numbers follow the places, unless each is its place's index.
std::vector<PlaceNumber> numbers_of(const RegionKey& key) {
  std::vector<PlaceNumber> numbers;
  bool in_order = true;
  for (const Place& place : key.places) {
    const auto index = static_cast<PlaceNumber>(numbers.size());
    in_order &= numbers.emplace_back(place.number.value_or(index)) == index;
  }
  if (in_order) numbers.clear();
  return numbers;
}

unsigned flags_of(const RegionKey& key) noexcept {
  return static_cast<unsigned>(key.access) | (key.by_address ? key_by_address : 0) |
         (key.counted ? key_counted : 0) | (key.blind_atomics ? key_blind_atomics : 0) |
         (key.unaligned_atomics ? key_unaligned_atomics : 0) | (key.migrates ? key_migrates : 0);
}

}  // namespace

std::vector<std::byte> encode_key(const RegionKey& key) {
  const std::vector<PlaceNumber> numbers = numbers_of(key);
  std::size_t size = sizeof(KeyHead) + std::span(numbers).size_bytes() + checksum_bytes;
  for (const Place& place : key.places) {
    size += place_head_bytes + (place.rails.size() * (2U + rail_value_bytes));
  }
  std::vector<std::byte> bytes(size);
  std::byte* to =
      store(bytes.data(), KeyHead{.flags = static_cast<std::uint8_t>(flags_of(key)),
                                  .places = static_cast<std::uint16_t>(key.places.size()),
                                  .slot = key.slot,
                                  .id = key.id,
                                  .generation = key.generation});
  for (const Place& place : key.places) {
    to = store(store(to, place.address), place.length);
    to = store(to, static_cast<std::uint8_t>(place.rails.size()));
    for (const RailKey& rail : place.rails) {
      to = store(store(to, static_cast<std::uint8_t>(rail.kind)), rail_value_bytes);
      to = store(store(store(to, rail.base), rail.length), rail.key);
      to = store(to, rail.fork_phase);
    }
  }
  for (const PlaceNumber number : numbers) to = store(to, number);
  store_checksum(bytes);
  return bytes;
}

RegionKey decode_key(ConstBytes bytes) {
  // Invitations carry keys too, so the usual case is spared a second checksum.
  if (!bytes.empty() && load<std::uint8_t>(bytes.data()) != key_version)
    refuse_mix_up(bytes, Token::key);
  check_key(bytes.size() > checksum_bytes && bytes.size() <= max_key_bytes,
            "its length is impossible");
  const ConstBytes body = checked_body(bytes);
  check_key(!body.empty(), "its checksum is wrong");
  const auto version = load<std::uint8_t>(bytes.data());
  check_key(version >= key_version, "its format is impossible");
  if (version > key_version) {
    throw Error(Status::incompatible,
                fmt::format("the key has format {}, and this release reads up to {}; upgrade it",
                            version & 0x7fU, key_version & 0x7fU));
  }
  Reader reader(body);
  const auto head = reader.read<KeyHead>();
  check_key(reader.complete() && head.places <= max_parts, "its head is impossible");
  RegionKey key{.id = head.id,
                .generation = head.generation,
                .slot = head.slot,
                .access = static_cast<Access>(head.flags & key_rights),
                .by_address = (head.flags & key_by_address) != 0,
                .counted = (head.flags & key_counted) != 0,
                .blind_atomics = (head.flags & key_blind_atomics) != 0,
                .unaligned_atomics = (head.flags & key_unaligned_atomics) != 0,
                .migrates = (head.flags & key_migrates) != 0};
  for (unsigned i = 0; i < head.places; ++i) key.places.push_back(read_place(reader));
  if (reader.rest().size() >= key.places.size() * sizeof(PlaceNumber)) {
    for (Place& place : key.places) place.number = reader.read<PlaceNumber>();
  }
  check_places(key);
  return key;
}

std::uint64_t key_digest_of(ConstBytes key) noexcept { return hash64(key) | 1U; }

}  // namespace polyrail::wire
