// The key format. The stored example is what users may hold, so it must open for ever.
#include "wire/key.h"

#include <gtest/gtest.h>
#include <polyrail/status.h>

#include "base/bytes.h"
#include "base/hash.h"

namespace polyrail::wire {
namespace {

// Written from docs/protocol.md.
constexpr std::string_view stored =
    "811b020005000000efcdab896745230188776655443322110000010000000000001000000000000001012000"
    "0001000000000000200000000000000000000200000000000000000000000010000200000000006400000000"
    "000000010220000002000000000000100000000000004d00000000000000020000000000000022abf2d0";

std::vector<std::byte> stored_bytes() {
  std::vector<std::byte> bytes;
  for (std::size_t at = 0; at < stored.size(); at += 2) {
    bytes.push_back(
        static_cast<std::byte>(std::stoi(std::string(stored.substr(at, 2)), nullptr, 16)));
  }
  return bytes;
}

// With one byte changed, and the checksum made right again.
std::vector<std::byte> changed(std::size_t at, std::uint8_t value) {
  std::vector<std::byte> bytes = stored_bytes();
  bytes.at(at) = std::byte{value};
  store(&bytes[bytes.size() - 4], hash32(std::span(bytes).first(bytes.size() - 4)));
  return bytes;
}

Status refusal_of(const std::vector<std::byte>& bytes) {
  try {
    decode_key(bytes);
  } catch (const Error& error) {
    return error.status();
  }
  return Status::ok;
}

TEST(KeyFormat, AStoredKeyOpensWholeAndIsWrittenAlike) {
  const RegionKey key = decode_key(stored_bytes());
  EXPECT_EQ(key.id, 0x0123'4567'89ab'cdefU);
  EXPECT_EQ(key.generation, 0x1122'3344'5566'7788U);
  EXPECT_EQ(key.slot, 5U);
  EXPECT_EQ(key.access, Access::read_write);
  EXPECT_TRUE(key.by_address && key.counted);
  ASSERT_EQ(key.places.size(), 2U);
  EXPECT_EQ(key.places[0].rails.at(0).kind, rail_key::store);
  EXPECT_EQ(key.places[1].address, 0x20010U);
  EXPECT_EQ(key.places[1].length, 100U);
  EXPECT_EQ(key.places[1].rails.at(0).key, 77U);
  EXPECT_EQ(encode_key(key), stored_bytes());
}

TEST(KeyFormat, ARailOfALaterReleaseDoesNoHarm) {
  EXPECT_EQ(decode_key(changed(41, 200)).places.at(1).length, 100U);
}

TEST(KeyFormat, ARightChecksumDoesNotExcuseImpossibleContents) {
  EXPECT_EQ(refusal_of(changed(0, 0x82)), Status::incompatible);
  EXPECT_EQ(refusal_of(changed(0, 0x01)), Status::damaged_key) << "an address";
  EXPECT_EQ(refusal_of(changed(2, 3)), Status::damaged_key) << "a buffer too many";
  EXPECT_EQ(refusal_of(changed(33, 0)), Status::damaged_key) << "an empty buffer";
  EXPECT_EQ(refusal_of(changed(34, 2)), Status::damaged_key) << "overlapping buffers";
}

}  // namespace
}  // namespace polyrail::wire
