// Addresses and keys that release 0.1.0 wrote still parse, and encode to the same bytes.
#include "unit/stored.h"

#include <gmock/gmock.h>

#include "memory/region_descriptor.h"
#include "wire/datagram.h"

namespace polyrail::stored {
namespace {

constexpr wire::Ip host_ip{.bytes = {std::byte{192}, std::byte{0}, std::byte{2}, std::byte{1}}};

TEST(Stored, AddressesParseInBothForms) {
  const Address full = Address::from_text(text_of(address));
  EXPECT_EQ(wire::encode(wire::decode(full.bytes())), bytes_of(address));
  EXPECT_THAT(full.compact(), testing::ElementsAreArray(bytes_of(compact_address)));
  const wire::AddressInfo info =
      wire::decode(Address::from_bytes(bytes_of(compact_address)).bytes());
  EXPECT_EQ(info.identity, wire::decode(full.bytes()).identity);
  EXPECT_THAT(info.ips, testing::ElementsAre(host_ip));
}

TEST(Stored, ADatagramAddressParses) {
  const wire::DatagramAddressInfo info = wire::decode_datagram_address(bytes_of(datagram_address));
  EXPECT_EQ(info.max_payload, 1432);
  EXPECT_THAT(info.udp.ips, testing::ElementsAre(host_ip));
  EXPECT_THAT(wire::encode_datagram_address(info),
              testing::ElementsAreArray(bytes_of(datagram_address)));
}

TEST(Stored, KeysParseOfHostAndOfGpuMemory) {
  const memory::RegionDescriptor host(bytes_of(key));
  EXPECT_EQ(host.key.id, 7U);
  EXPECT_EQ(host.key.access, Access::read);
  EXPECT_EQ(host.parts.at(1).length, 100U);
  EXPECT_EQ(wire::encode_key(host.key), bytes_of(key));

  const memory::RegionDescriptor gpu(bytes_of(gpu_key));
  EXPECT_EQ(gpu.key.id, 8U);
  EXPECT_EQ(gpu.gpu_keys.at(0).length, 4096U);
  // That release kept a GPU region's slot in this field. The slot is not taken from there, since it
  // is on the region directory of a process that this release cannot connect to.
  EXPECT_EQ(gpu.gpu_keys.at(0).fork_phase, 1U);
  EXPECT_EQ(gpu.key.slot, wire::no_slot);
  EXPECT_EQ(wire::encode_key(gpu.key), bytes_of(gpu_key));
}

}  // namespace
}  // namespace polyrail::stored
