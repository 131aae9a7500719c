// The address formats. The stored examples are what users may hold, so they must open for ever.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <polyrail/address.h>
#include <polyrail/status.h>

#include <random>

#include "base/bytes.h"
#include "base/hash.h"
#include "wire/address_info.h"

namespace polyrail::wire {
namespace {

constexpr std::string_view stored_full =
    "polyrail:0103409cefcdab89674523015e5e5e5e5e5e5e5e5e5e77777777777701050a0000"
    "01180211fd0000000000000000000000000000024072bd35f3";
constexpr std::string_view stored_compact =
    "polyrail:018b409cefcdab89674523015e5e5e5e5e5e5e5e5e5e777777777777fd00000000"
    "00000000000000000000020a000001000000000000000000000000dd66830b";

Ip ip(bool v6, std::uint8_t last, std::uint8_t prefix = 0) {
  Ip made{.v6 = v6, .prefix = prefix};
  made.bytes[0] = std::byte(v6 ? 0xfd : 10);
  made.bytes[made.size() - 1] = std::byte{last};
  return made;
}

AddressInfo example() {
  AddressInfo info{.identity = 0x0123'4567'89ab'cdef,
                   .shm = true,
                   .loopback4 = true,
                   .port = 40000,
                   .ips = {ip(false, 1, 24), ip(true, 2, 64)}};
  info.secret.fill(std::byte{0x5e});
  info.host.fill(std::byte{0x77});
  return info;
}

// With `extra` put before the checksum, which is then made right again.
std::vector<std::byte> amended(std::vector<std::byte> address, std::vector<std::uint8_t> extra) {
  address.resize(address.size() - 4);
  for (const std::uint8_t byte : extra) address.push_back(std::byte{byte});
  const std::uint32_t checksum = hash32(address);
  address.resize(address.size() + 4);
  store(&address[address.size() - 4], checksum);
  return address;
}

TEST(AddressFormat, StoredAddressesOfVersion1Open) {
  EXPECT_EQ(decode(from_text(stored_full)), example());
  AddressInfo compact = example();
  compact.ips = {ip(true, 2), ip(false, 1)};
  EXPECT_EQ(decode(from_text(stored_compact)), compact);
}

TEST(AddressFormat, IsWrittenAsStored) {
  EXPECT_EQ(to_text(encode(example())), stored_full);
  EXPECT_EQ(to_text(encode_compact(example())), stored_compact);
}

TEST(AddressFormat, RdmaPortsAreStoredAfterTheIpAddresses) {
  AddressInfo info = example();
  info.control_only = true;
  info.rdma = {{.fabric = Fabric::efa, .prefix = 64, .queue = 0x0102, .qkey = 0x0a0b'0c0d}};
  info.rdma[0].gid.fill(std::byte{0x99});
  std::vector<std::byte> stored = from_text(stored_full);
  stored[1] |= std::byte{0x20};
  std::vector<std::uint8_t> entry{3, 26, 3, 64};
  entry.resize(20, 0x99);
  entry.insert(entry.end(), {2, 1, 0, 0, 0x0d, 0x0c, 0x0b, 0x0a});
  EXPECT_EQ(encode(info), amended(stored, entry));
  EXPECT_EQ(decode(amended(stored, entry)), info);
  EXPECT_TRUE(decode(encode_compact(info)).control_only);
  EXPECT_THROW(decode(amended(stored, {3, 2, 3, 64})), Error);
}

TEST(AddressFormat, TheCompactFormKeepsBothFamiliesAndAsManyAddressesAsFit) {
  AddressInfo info = example();
  info.ips.clear();
  for (std::uint8_t i = 1; i <= 32; ++i) info.ips.push_back(ip(false, i));
  EXPECT_EQ(decode(encode_compact(info)).ips, std::vector(info.ips.begin(), info.ips.begin() + 8));
  info.ips.push_back(ip(true, 9));
  EXPECT_THAT(
      decode(encode_compact(info)).ips,
      testing::ElementsAre(ip(true, 9), ip(false, 1), ip(false, 2), ip(false, 3), ip(false, 4)));
}

TEST(AddressFormat, EntriesOfALaterReleaseAreSkipped) {
  EXPECT_EQ(decode(amended(encode(example()), {200, 3, 1, 2, 3})), example());
}

TEST(AddressFormat, AnEntryThatRunsPastTheEndIsDamage) {
  EXPECT_THROW(decode(amended(encode(example()), {200, 9, 1})), Error);
  EXPECT_THROW(decode(amended(encode(example()), {1, 2, 1, 1})), Error);
}

TEST(AddressFormat, ALaterVersionIsNamedBesideOurs) {
  std::vector<std::byte> address = encode(example());
  address[0] = std::byte{7};
  EXPECT_THAT([&] { decode(amended(address, {})); },
              testing::ThrowsMessage<Error>(testing::ContainsRegex("version 7.*version 1")));
}

TEST(AddressFormat, TextSurvivesBlanksAroundIt) {
  EXPECT_EQ(Address::from_text(" " + std::string(stored_full) + "\r\n").text(), stored_full);
}

TEST(AddressFormat, RandomBytesWithARightChecksumOpenOrAreRefused) {
  std::mt19937 random(3);
  int opened = 0;
  for (int round = 0; round < 5000; ++round) {
    std::vector<std::byte> bytes(32 + (random() % 40));
    for (std::byte& byte : bytes)
      byte = static_cast<std::byte>(random() % (round % 2 != 0 ? 256 : 7));
    bytes[0] = std::byte{1};
    try {
      const AddressInfo info = decode(amended(bytes, {}));
      EXPECT_EQ(decode(encode(info)), info);
      ++opened;
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), Status::invalid_argument);
    }
  }
  EXPECT_GT(opened, 0);
}

}  // namespace
}  // namespace polyrail::wire
