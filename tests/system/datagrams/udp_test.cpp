// Set-up, and how UDP finds its way between hosts that are network namespaces.
#include <arpa/inet.h>
#include <sodium.h>

#include <optional>

#include "base/bytes.h"
#include "pair.h"
#include "support/inspect.h"
#include "support/network.h"

namespace polyrail::test {
namespace {

TEST(DatagramSetUp, TheTwoKindsOfAddressAreToldApart) {
  End end({.rails = "tcp:lo"});
  const Address ordinary = Endpoint(end.context).address();
  expect_error(Status::invalid_argument, "not the address of a datagram endpoint",
               [&] { end.endpoint.add_peer(ordinary.bytes()); });
  expect_error(Status::invalid_argument, "not the address of a datagram endpoint",
               [&] { DatagramEndpoint::check_address(ordinary.compact()); });
  expect_error(Status::invalid_argument, "only a DatagramEndpoint takes",
               [&] { Address::from_bytes(end.endpoint.address()); });
}

TEST(DatagramSetUp, AnyDamageToAnAddressIsNoticed) {
  End end({.rails = "tcp:lo"});
  const auto good = end.endpoint.address();
  for (std::size_t at = 0; at < good.size(); ++at) {
    auto bad = good;
    bad[at] ^= std::byte{0x10};
    expect_error(Status::invalid_argument, "damaged", [&] { end.endpoint.add_peer(bad); });
    expect_error(Status::invalid_argument, "damaged",
                 [&] { end.endpoint.add_peer(std::span(good).first(at)); });
  }
}

TEST(DatagramSetUp, ARailAndASensibleBacklogAreNeeded) {
  expect_error(Status::unsupported, "POLYRAIL_RAILS", [] { End({.rails = "shm"}); });
  for (const std::uint64_t backlog : {0, 16385}) {
    expect_error(Status::invalid_argument, "1 to 16384",
                 [&] { End({.rails = "tcp:lo"}, {.backlog = backlog}); });
  }
}

// Where an address for UDP has its fields.
constexpr std::size_t identity_at = 4;
constexpr std::size_t secret_at = 12;
constexpr std::size_t port_at = 22;

// From an endpoint to itself, written from docs/protocol.md.
Buffer packet_for(ConstBytes address, ConstBytes payload) {
  std::string input = "polyrail datagram";
  input.append(reinterpret_cast<const char*>(&address[secret_at]), 10);
  std::array<unsigned char, 32> key{};
  crypto_hash_sha256(key.data(), reinterpret_cast<unsigned char*>(input.data()), input.size());
  Buffer packet(20 + payload.size(), std::byte{2});
  std::ranges::copy(payload, std::copy_n(&address[identity_at], 8, &packet[12]));
  std::array<unsigned char, 16> hash{};
  crypto_shorthash_siphashx24(hash.data(), reinterpret_cast<unsigned char*>(&packet[12]),
                              packet.size() - 12, key.data());
  std::memcpy(&packet[1], hash.data(), 11);
  return packet;
}

TEST(Udp, OnlyAPacketAsTheProtocolHasItIsTakenAndOthersAreLoggedOnce) {
  const CapturedLog log;
  End end({.rails = "tcp:lo", .log = LogLevel::info});
  const auto address = end.endpoint.address();
  end.peer = end.endpoint.add_peer(address);
  const sockaddr_in to{.sin_family = AF_INET,
                       .sin_port = htons(load<std::uint16_t>(&address[port_at])),
                       .sin_addr = {htonl(INADDR_LOOPBACK)},
                       .sin_zero = {}};
  const Descriptor raw(socket(AF_INET, SOCK_DGRAM, 0), "socket");
  const auto put = [&](ConstBytes packet) {
    checked(sendto(raw.get(), packet.data(), packet.size(), 0,
                   reinterpret_cast<const sockaddr*>(&to), sizeof to),
            "sendto");
  };
  const Buffer good = packet_for(address, pattern(1432, 5));
  // Whoever has seen a packet can change neither its header nor its payload.
  for (const std::size_t at : {0, 1, 11, 12, 20, 1451}) {
    Buffer changed = good;
    changed[at] ^= std::byte{3};
    put(changed);
  }
  for (const std::size_t size : {0, 19, 120}) put(std::span(good).first(size));
  for (const std::size_t size : {1433, 2000}) put(packet_for(address, pattern(size, 5)));
  put(good);
  EXPECT_EQ(end.receive(1432, 5), end.peer);
  EXPECT_TRUE(end.idle());
  EXPECT_EQ(log.lines_with("dropped a packet"), 1U);
}

// On two hosts that the cables `one` and `two` join.
void between(const std::string& near_setup, const std::string& far_setup,
             const std::function<void(const TwoHosts&)>& body) {
  on_two_hosts([&](const TwoHosts& hosts) {
    hosts.near.cable(hosts.far, {"one", "two"});
    hosts.near.ip(near_setup);
    hosts.far.ip(far_setup);
    body(hosts);
  });
}

End end_on(const Network& host, const std::string& rails = "tcp") {
  std::optional<End> end;
  host.visit([&] { end.emplace(Config{.rails = rails}); });
  return std::move(*end);
}

void talk_across(const TwoHosts& hosts, const std::string& near_rails = "tcp") {
  End near = end_on(hosts.near, near_rails);
  End far = end_on(hosts.far);
  near.peer = near.endpoint.add_peer(far.endpoint.address());
  hosts.far.visit([&] { far.peer = far.endpoint.add_peer(near.endpoint.address()); });
  talk(near, far);
}

TEST(Udp, AnAddressThatBothHostsHaveIsPassedOver) {
  between("address add 172.17.0.1/16 dev one\naddress add 192.0.2.1/24 dev two",
          "address add 172.17.0.1/16 dev one\naddress add 192.0.2.2/24 dev two",
          [](const TwoHosts& hosts) { talk_across(hosts); });
}

TEST(Udp, WithNoSubnetInCommonAnAddressThatHasARouteIsTaken) {
  between(
      "address add 192.0.2.1/24 dev one\naddress add 2001:db8:1::1/64 dev one nodad\n"
      "route add 2001:db8:2::/64 dev one",
      "address add 203.0.113.2/24 dev one\naddress add 2001:db8:2::2/64 dev one nodad\n"
      "route add 2001:db8:1::/64 dev one",
      [](const TwoHosts& hosts) { talk_across(hosts); });
}

TEST(Udp, OnlySelectedInterfacesCarryDatagrams) {
  between("address add 192.0.2.1/24 dev one\naddress add 198.51.100.1/24 dev two",
          "address add 192.0.2.2/24 dev one\naddress add 198.51.100.2/24 dev two",
          [](const TwoHosts& hosts) {
            talk_across(hosts, "tcp:lo,tcp:two");
            for (const Network* const host : {&hosts.near, &hosts.far}) {
              EXPECT_LT(host->bytes_sent("one"), 1432U);
              EXPECT_GT(host->bytes_sent("two"), 1432U);
            }
            End near = end_on(hosts.near, "tcp:one");
            expect_error(Status::peer_unreachable, "198.51.100.2", [&] {
              near.endpoint.add_peer(end_on(hosts.far, "tcp:two").endpoint.address());
            });
          });
}

TEST(Udp, LoopbackServesItsOwnHostAlone) {
  between("address add 192.0.2.1/24 dev one", "address add 192.0.2.2/24 dev one",
          [](const TwoHosts& hosts) {
            End near = end_on(hosts.near);
            for (const char* const rails : {"tcp", "tcp:lo", "tcp:one"}) {
              End neighbour = end_on(hosts.near, rails);
              introduce(near, neighbour);
              talk(near, neighbour);
            }
            expect_error(Status::peer_unreachable, "only loopback", [&] {
              near.endpoint.add_peer(end_on(hosts.far, "tcp:lo").endpoint.address());
            });
          });
}

TEST(Udp, ALostRouteIsReportedUntilItIsBack) {
  between("address add 192.0.2.1/24 dev one", "address add 192.0.2.2/24 dev one",
          [](const TwoHosts& hosts) {
            End near = end_on(hosts.near);
            End far = end_on(hosts.far);
            introduce(near, far);
            hosts.near.ip("route delete 192.0.2.0/24");
            EXPECT_EQ(near.endpoint.send(near.peer, {}), Status::peer_unreachable);
            hosts.near.ip("route add 192.0.2.0/24 dev one");
            talk(near, far);
          });
}

}  // namespace
}  // namespace polyrail::test
