// A datagram endpoint's address, and the header of its packets. See docs/protocol.md.
#pragma once

#include <polyrail/datagram.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "wire/address_info.h"

namespace polyrail::wire {

// An address may hold a value that only a later release knows.
enum class Medium : std::uint8_t { udp = 1, infiniband = 2, roce = 3, efa = 4 };

std::string name_of(Medium medium);

struct UdpPlace {
  std::uint16_t port = 0;
  std::uint32_t host = 0;  // as in an AddressInfo
  bool loopback4 = false;
  bool loopback6 = false;
  std::vector<Ip> ips{};  // without loopback

  friend bool operator==(const UdpPlace&, const UdpPlace&) = default;
};

struct UdPlace {
  Gid gid{};
  std::uint32_t queue_pair = 0;
  std::uint32_t qkey = 0;
  std::uint16_t lid = 0;

  friend bool operator==(const UdPlace&, const UdPlace&) = default;
};

struct DatagramAddressInfo {
  Medium medium = Medium::udp;
  std::uint16_t max_payload = 0;
  std::uint64_t identity = 0;
  Secret secret{};
  UdpPlace udp{};
  UdPlace ud{};  // of every other medium

  friend bool operator==(const DatagramAddressInfo&, const DatagramAddressInfo&) = default;
};

using DatagramAddress = std::array<std::byte, DatagramEndpoint::address_bytes>;

DatagramAddress encode_datagram_address(const DatagramAddressInfo& info);
// Throws Error.
DatagramAddressInfo decode_datagram_address(ConstBytes bytes);

using DatagramProof = std::array<std::byte, 11>;

struct DatagramHeader {
  static constexpr std::uint8_t current_version = 2;

  std::uint8_t version = current_version;
  DatagramProof proof{};              // of the receiver's secret, over all that follows
  std::array<std::byte, 8> sender{};  // its identity
};
static_assert(sizeof(DatagramHeader) == 20);

}  // namespace polyrail::wire
