// The bytes of a datagram endpoint's address are released for ever.
#include <gmock/gmock.h>

#include "base/hash.h"
#include "wire/datagram.h"

namespace polyrail::wire {
namespace {

Secret counting_secret() {
  Secret secret{};
  for (std::size_t i = 0; i < secret.size(); ++i) secret[i] = static_cast<std::byte>(0xa0 + i);
  return secret;
}

// Takes all but the checksum, less the zeros that end it.
DatagramAddress sealed(const std::string& hexadecimal) {
  DatagramAddress address{};
  std::ranges::copy(from_text("polyrail:" + hexadecimal), address.begin());
  store_checksum(address);
  return address;
}

void expect_format(const DatagramAddressInfo& info, const std::string& hexadecimal) {
  EXPECT_EQ(to_text(encode_datagram_address(info)), to_text(sealed(hexadecimal)));
  EXPECT_EQ(decode_datagram_address(sealed(hexadecimal)), info);
}

TEST(DatagramAddress, OfUdpIsLaidOutAsDocumented) {
  const Ip v6{.v6 = true, .bytes = {std::byte{0xfd}, std::byte{1}}};
  const Ip v4{.bytes = {std::byte{192}, std::byte{0}, std::byte{2}, std::byte{7}}};
  expect_format({.medium = Medium::udp,
                 .max_payload = 1432,
                 .identity = 0x0807060504030201,
                 .secret = counting_secret(),
                 .udp = {.port = 0x1234, .host = 0xddccbbaa, .loopback4 = true, .ips = {v6, v4}}},
                "415198050102030405060708a0a1a2a3a4a5a6a7a8a9"
                "3412aabbccddfd010000000000000000000000000000c0000207");
}

TEST(DatagramAddress, OfUdIsLaidOutAsDocumented) {
  expect_format({.medium = Medium::infiniband,
                 .max_payload = 4076,
                 .identity = 0x0807060504030201,
                 .secret = counting_secret(),
                 .ud = {.gid = {std::byte{0xfe}, std::byte{0x80}},
                        .queue_pair = 0x030201,
                        .qkey = 0x7a7b7c7d,
                        .lid = 0x0102}},
                "4102ec0f0102030405060708a0a1a2a3a4a5a6a7a8a9"
                "fe800000000000000000000000000000010203007d7c7b7a0201");
}

TEST(DatagramAddress, ALaterVersionAsksForAnUpgrade) {
  EXPECT_THAT([] { decode_datagram_address(sealed("42")); },
              testing::ThrowsMessage<Error>(testing::ContainsRegex("version 2.*version 1")));
}

TEST(DatagramAddress, SoundChecksumsDoNotExcuseImpossibleContents) {
  const auto is_damaged = testing::ThrowsMessage<Error>(testing::HasSubstr("damaged"));
  EXPECT_THAT([] { decode_datagram_address(sealed("41c1")); }, is_damaged);  // three of IPv6
  DatagramAddress address = sealed("4102");
  const Bytes shorter = std::span(address).first(60);
  store_checksum(shorter);
  EXPECT_THAT([&] { decode_datagram_address(shorter); }, is_damaged);
}

}  // namespace
}  // namespace polyrail::wire
