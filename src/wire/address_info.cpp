#include "wire/address_info.h"

#include <fmt/core.h>
#include <polyrail/status.h>
#include <sodium.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/words.h"

namespace polyrail::wire {
namespace {

constexpr std::uint8_t address_version = 1;

constexpr unsigned flag_shm = 0x01;
constexpr unsigned flag_loopback4 = 0x02;
constexpr unsigned flag_loopback6 = 0x04;
constexpr unsigned v6_count_shift = 3;  // two bits, in the compact form only
constexpr unsigned flag_control_only = 0x20;
constexpr unsigned flag_compact = 0x80;

constexpr std::uint8_t entry_ipv4 = 1;
constexpr std::uint8_t entry_ipv6 = 2;
constexpr std::uint8_t entry_rdma = 3;
constexpr std::uint8_t rdma_value_bytes = 26;

constexpr std::size_t head_bytes = 28;
constexpr std::size_t compact_ip_bytes = Address::compact_bytes - head_bytes - checksum_bytes;

std::byte* store_head(std::byte* to, const AddressInfo& info, unsigned flags) {
  flags |= (info.shm ? flag_shm : 0) | (info.loopback4 ? flag_loopback4 : 0) |
           (info.loopback6 ? flag_loopback6 : 0) | (info.control_only ? flag_control_only : 0);
  to = store(to, address_version);
  to = store(to, static_cast<std::uint8_t>(flags));
  to = store(to, info.port);
  to = store(to, info.identity);
  to = store(to, info.secret);
  return store(to, info.host);
}

Ip read_ip(Reader& reader, bool v6) {
  Ip ip{.v6 = v6};
  std::ranges::copy(reader.take(ip.size()), ip.bytes.begin());
  return ip;
}

// A port of a fabric that we do not know keeps its place, since lanes are named by places.
void read_rdma_port(Reader& entry, AddressInfo& info) {
  RdmaPort port;
  port.fabric = entry.read<Fabric>();
  port.prefix = entry.read<std::uint8_t>();
  port.gid = entry.read<Gid>();
  port.queue = entry.read<std::uint32_t>();
  port.qkey = entry.read<std::uint32_t>();
  if (!entry.complete()) damaged("an RDMA port in it is cut short");
  if (info.rdma.size() < max_rdma_ports) info.rdma.push_back(port);
}

std::byte* store_rdma_port(std::byte* to, const RdmaPort& port) {
  to = store(store(to, entry_rdma), rdma_value_bytes);
  to = store(store(to, port.fabric), port.prefix);
  return store(store(store(to, port.gid), port.queue), port.qkey);
}

// Entries of unknown kinds, and bytes after the known fields of an entry, are for later releases.
void read_entries(Reader& reader, AddressInfo& info) {
  while (!reader.rest().empty()) {
    const auto kind = reader.read<std::uint8_t>();
    Reader entry(reader.take(reader.read<std::uint8_t>()));
    if (kind == entry_rdma) read_rdma_port(entry, info);
    if (kind != entry_ipv4 && kind != entry_ipv6) continue;
    Ip ip = read_ip(entry, kind == entry_ipv6);
    ip.prefix = entry.read<std::uint8_t>();
    if (!entry.complete()) damaged("an IP address in it is cut short");
    ip.interface = entry.read<std::uint8_t>();
    if (info.ips.size() < max_ips) info.ips.push_back(ip);
  }
}

std::size_t value_bytes(const Ip& ip) { return ip.size() + (ip.interface != 0 ? 2 : 1); }

// The first address of each family, then further ones in order while they fit.
std::vector<Ip> choose_compact_ips(const std::vector<Ip>& all) {
  std::vector<Ip> chosen;
  std::size_t room = compact_ip_bytes;
  const auto choose = [&](const Ip& ip) {
    if (ip.size() > room || std::ranges::find(chosen, ip) != chosen.end()) return;
    room -= ip.size();
    chosen.push_back(ip);
  };
  for (const bool v6 : {false, true}) {
    const auto first = std::ranges::find(all, v6, &Ip::v6);
    if (first != all.end()) choose(*first);
  }
  std::ranges::for_each(all, choose);
  return chosen;
}

}  // namespace

void damaged(std::string_view why) {
  throw Error(Status::invalid_argument,
              fmt::format("the address is damaged: {}; pass it on whole and unchanged", why));
}

ConstBytes unseal_address(ConstBytes bytes) {
  if (bytes.size() < head_bytes + checksum_bytes || bytes.size() > max_address_bytes) {
    damaged(fmt::format("it has {} bytes, not {} to {}", bytes.size(), head_bytes + checksum_bytes,
                        max_address_bytes));
  }
  const ConstBytes body = checked_body(bytes);
  if (body.empty()) damaged("its checksum is wrong");
  return body;
}

void require_version(unsigned found, unsigned known) {
  if (found == known) return;
  throw Error(Status::incompatible,
              fmt::format("the address has format version {}, and this polyrail reads version {}; "
                          "upgrade it",
                          found, known));
}

unsigned store_compact_ips(std::byte* to, const std::vector<Ip>& all) {
  const std::vector<Ip> ips = choose_compact_ips(all);
  for (const bool v6 : {true, false}) {
    for (const Ip& ip : ips) {
      if (ip.v6 == v6) to = std::copy_n(ip.bytes.begin(), ip.size(), to);
    }
  }
  return static_cast<unsigned>(std::ranges::count(ips, true, &Ip::v6));
}

std::vector<Ip> read_compact_ips(Reader& reader, unsigned v6_count) {
  if (reader.rest().size() != compact_ip_bytes) damaged("its length is wrong");
  std::vector<Ip> ips;
  ips.reserve(v6_count);
  for (unsigned i = 0; i < v6_count; ++i) ips.push_back(read_ip(reader, true));
  while (!reader.rest().empty()) {
    const Ip ip = read_ip(reader, false);
    if (ip != Ip{}) ips.push_back(ip);
  }
  return ips;
}

std::vector<std::byte> encode(const AddressInfo& info) {
  std::size_t size = head_bytes + checksum_bytes + (info.rdma.size() * (2 + rdma_value_bytes));
  for (const Ip& ip : info.ips) size += 2 + value_bytes(ip);
  std::vector<std::byte> address(size);
  std::byte* to = store_head(address.data(), info, 0);
  for (const Ip& ip : info.ips) {
    to = store(to, ip.v6 ? entry_ipv6 : entry_ipv4);
    to = store(to, static_cast<std::uint8_t>(value_bytes(ip)));
    to = std::copy_n(ip.bytes.begin(), ip.size(), to);
    to = store(to, ip.prefix);
    if (ip.interface != 0) to = store(to, ip.interface);
  }
  for (const RdmaPort& port : info.rdma) to = store_rdma_port(to, port);
  store_checksum(address);
  return address;
}

std::array<std::byte, Address::compact_bytes> encode_compact(const AddressInfo& info) {
  std::array<std::byte, Address::compact_bytes> address{};
  const unsigned v6_count = store_compact_ips(address.data() + head_bytes, info.ips);
  store_head(address.data(), info, flag_compact | (v6_count << v6_count_shift));
  store_checksum(address);
  return address;
}

AddressInfo decode(ConstBytes bytes) {
  Reader reader(unseal_address(bytes));
  require_version(reader.read<std::uint8_t>(), address_version);
  const unsigned flags = reader.read<std::uint8_t>();
  AddressInfo info;
  info.shm = (flags & flag_shm) != 0;
  info.loopback4 = (flags & flag_loopback4) != 0;
  info.loopback6 = (flags & flag_loopback6) != 0;
  info.control_only = (flags & flag_control_only) != 0;
  info.port = reader.read<std::uint16_t>();
  info.identity = reader.read<std::uint64_t>();
  info.secret = reader.read<Secret>();
  info.host = reader.read<HostId>();
  if ((flags & flag_compact) != 0) {
    info.ips = read_compact_ips(reader, (flags >> v6_count_shift) & 3U);
  } else {
    read_entries(reader, info);
  }
  if (!reader.complete()) damaged("it is cut short");
  return info;
}

std::string to_text(ConstBytes bytes) {
  return std::string(address_text_prefix) + words::to_hexadecimal(bytes);
}

std::vector<std::byte> from_text(std::string_view text) {
  text = words::trimmed(text);
  if (!text.starts_with(address_text_prefix)) {
    damaged(fmt::format("it does not start with \"{}\"", address_text_prefix));
  }
  text.remove_prefix(address_text_prefix.size());
  if (text.size() % 2 != 0 || text.size() > 2 * max_address_bytes) damaged("its length is wrong");
  auto bytes = words::from_hexadecimal(text);
  if (!bytes) damaged("it has a character that is not a hexadecimal digit");
  return std::move(*bytes);
}

bool same_secret(const Secret& one, const Secret& other) {
  return sodium_memcmp(one.data(), other.data(), one.size()) == 0;
}

}  // namespace polyrail::wire
