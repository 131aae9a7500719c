#include "wire/datagram.h"

#include <fmt/core.h>

#include "base/bytes.h"
#include "base/hash.h"
#include "wire/mix_up.h"
#include "wire/reader.h"

namespace polyrail::wire {
namespace {

constexpr std::uint8_t datagram_address_version = 1;

// The flags share a byte with the medium.
constexpr unsigned medium_mask = 0x0f;
constexpr unsigned udp_loopback4 = 0x10;
constexpr unsigned udp_loopback6 = 0x20;
constexpr unsigned udp_v6_count_shift = 6;

// Each store_place() gives the flags.
unsigned store_place(std::byte* to, const UdpPlace& place) {
  const unsigned v6_count = store_compact_ips(store(store(to, place.port), place.host), place.ips);
  return (place.loopback4 ? udp_loopback4 : 0) | (place.loopback6 ? udp_loopback6 : 0) |
         (v6_count << udp_v6_count_shift);
}

unsigned store_place(std::byte* to, const UdPlace& place) {
  store(store(store(store(to, place.gid), place.queue_pair), place.qkey), place.lid);
  return 0;
}

UdpPlace read_udp_place(Reader& reader, unsigned flags) {
  return {.port = reader.read<std::uint16_t>(),
          .host = reader.read<std::uint32_t>(),
          .loopback4 = (flags & udp_loopback4) != 0,
          .loopback6 = (flags & udp_loopback6) != 0,
          .ips = read_compact_ips(reader, flags >> udp_v6_count_shift)};
}

UdPlace read_ud_place(Reader& reader) {
  return {.gid = reader.read<Gid>(),
          .queue_pair = reader.read<std::uint32_t>(),
          .qkey = reader.read<std::uint32_t>(),
          .lid = reader.read<std::uint16_t>()};
}

}  // namespace

std::string name_of(Medium medium) {
  switch (medium) {
    case Medium::udp:
      return "UDP";
    case Medium::infiniband:
      return "InfiniBand";
    case Medium::roce:
      return "RoCE";
    case Medium::efa:
      return "EFA";
  }
  return fmt::format("a later release's kind of rail ({})", static_cast<unsigned>(medium));
}

DatagramAddress encode_datagram_address(const DatagramAddressInfo& info) {
  DatagramAddress address{};
  std::byte* const kind =
      store(address.data(), std::uint8_t{datagram_mark | datagram_address_version});
  std::byte* const place =
      store(store(store(kind + 1, info.max_payload), info.identity), info.secret);
  const unsigned flags =
      info.medium == Medium::udp ? store_place(place, info.udp) : store_place(place, info.ud);
  store(kind, static_cast<std::uint8_t>(static_cast<unsigned>(info.medium) | flags));
  store_checksum(address);
  return address;
}

DatagramAddressInfo decode_datagram_address(ConstBytes bytes) {
  refuse_mix_up(bytes, Token::datagram_address);
  Reader reader(unseal_address(bytes));
  require_version(reader.read<std::uint8_t>() ^ datagram_mark, datagram_address_version);
  if (bytes.size() != DatagramEndpoint::address_bytes) damaged("its length is wrong");
  const unsigned flags = reader.read<std::uint8_t>();
  DatagramAddressInfo info{.medium = static_cast<Medium>(flags & medium_mask),
                           .max_payload = reader.read<std::uint16_t>(),
                           .identity = reader.read<std::uint64_t>(),
                           .secret = reader.read<Secret>()};
  if (info.medium == Medium::udp) {
    info.udp = read_udp_place(reader, flags);
  } else {
    info.ud = read_ud_place(reader);
  }
  if (!reader.complete()) damaged("it is cut short");
  return info;
}

}  // namespace polyrail::wire
