// What an address says, and its two binary forms and its text form. See docs/protocol.md.
#pragma once

#include <polyrail/address.h>
#include <polyrail/operation.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "wire/reader.h"

namespace polyrail::wire {

inline constexpr std::size_t max_address_bytes = 4096;
inline constexpr std::size_t max_ips = 128;
inline constexpr std::size_t max_rdma_ports = 32;

using Secret = std::array<std::byte, 10>;
using HostId = std::array<std::byte, 6>;

struct Ip {
  bool v6 = false;
  std::array<std::byte, 16> bytes{};  // network order; IPv4 uses the first four
  std::uint8_t prefix = 0;            // of its subnet, in bits; 0 if unknown
  std::uint8_t interface = 0;         // equal for the addresses of one; 0 if unknown

  [[nodiscard]] std::size_t size() const { return v6 ? 16 : 4; }
  friend bool operator==(const Ip&, const Ip&) = default;
};

using Gid = std::array<std::byte, 16>;

enum class Fabric : std::uint8_t { infiniband = 1, roce = 2, efa = 3 };

struct RdmaPort {
  Fabric fabric{};
  std::uint8_t prefix = 0;  // the bits of the GID that name its subnet
  Gid gid{};
  std::uint32_t queue = 0;  // on EFA, the number of the endpoint's queue pair
  std::uint32_t qkey = 0;

  friend bool operator==(const RdmaPort&, const RdmaPort&) = default;
};

struct AddressInfo {
  std::uint64_t identity = 0;  // random, so a restarted process has a new one
  Secret secret{};
  HostId host{};  // equal where two endpoints probably share a kernel and a network namespace
  bool shm = false;
  bool loopback4 = false;
  bool loopback6 = false;
  std::uint16_t port = 0;
  std::vector<Ip> ips;        // without loopback
  bool control_only = false;  // its TCP connections carry no payload
  std::vector<RdmaPort> rdma{};

  friend bool operator==(const AddressInfo&, const AddressInfo&) = default;
};

std::vector<std::byte> encode(const AddressInfo& info);
std::array<std::byte, Address::compact_bytes> encode_compact(const AddressInfo& info);
// Takes either form. Throws Error.
AddressInfo decode(ConstBytes bytes);

inline constexpr std::string_view address_text_prefix = "polyrail:";

std::string to_text(ConstBytes bytes);
// Throws Error. The result is yet to be decoded.
std::vector<std::byte> from_text(std::string_view text);

// What follows is shared with the addresses of datagram endpoints, whose version byte has a mark.
inline constexpr unsigned datagram_mark = 0x40;
constexpr bool is_datagram_version(unsigned byte) { return (byte & 0xc0U) == datagram_mark; }

// These three throw Error. The last gives all but the checksum.
[[noreturn]] void damaged(std::string_view why);
void require_version(unsigned found, unsigned known);
ConstBytes unseal_address(ConstBytes bytes);

// Stores as many addresses as fit in 32 bytes, which are zero. Gives the number of IPv6 addresses
// among them.
unsigned store_compact_ips(std::byte* to, const std::vector<Ip>& all);
// Throws Error unless those 32 bytes are all that is left.
std::vector<Ip> read_compact_ips(Reader& reader, unsigned v6_count);

// Takes as long for a near miss as for a far one.
bool same_secret(const Secret& one, const Secret& other);

}  // namespace polyrail::wire
