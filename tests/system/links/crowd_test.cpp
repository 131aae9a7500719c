// Many processes that all talk to each other at once, on far fewer cores.
#include <gtest/gtest.h>

#include <list>

#include "support/network.h"

namespace polyrail::test {
namespace {

constexpr std::size_t ranks = sanitized ? 8 : 64;
constexpr std::uint64_t messages = 3;

std::size_t size_of(std::uint64_t message) { return message == 1 ? 70 * kib : small; }

std::uint64_t seed_of(std::size_t from, std::size_t to, std::uint64_t message) {
  return (((from * ranks) + to) * messages) + message;
}

void barrier(const Line& line) {
  line.put(0);
  std::ignore = line.get();
}

void exchange_with_all(Line& line, std::size_t own, std::string_view rail) {
  Endpoint endpoint{Context{}};
  line.put_bytes(endpoint.address().bytes());
  std::vector<Peer> peers;
  while (peers.size() < ranks) {
    peers.push_back(endpoint.add_peer(Address::from_bytes(line.get_bytes())));
  }
  barrier(line);

  // One tag for all, so that only their order tells a peer's messages apart.
  std::list<Buffer> sent;
  std::list<std::pair<Buffer, std::uint64_t>> received;
  std::vector<Request> requests;
  std::size_t payload = 0;
  for (std::size_t other = 0; other < ranks; ++other) {
    for (std::uint64_t i = 0; other != own && i < messages; ++i) {
      sent.push_back(pattern(size_of(i), seed_of(own, other, i)));
      received.emplace_back(Buffer(size_of(i)), seed_of(other, own, i));
      requests.push_back(endpoint.send(peers[other], 0, sent.back()));
      requests.push_back(endpoint.receive(peers[other], 0, received.back().first));
      payload += size_of(i);
    }
  }
  for (const Request request : requests) {
    EXPECT_EQ(endpoint.wait(request, patience).status, Status::ok);
  }
  for (const auto& [bytes, seed] : received) EXPECT_TRUE(holds(bytes, seed)) << seed;
  for (const RailTraffic& traffic : endpoint.traffic()) {
    EXPECT_EQ(traffic.bytes_received, traffic.name == rail ? payload : 0) << traffic.name;
  }
  barrier(line);
  EXPECT_EQ(endpoint.close(patience).status, Status::ok);
}

// Each process first goes to its place.
void all_to_all(std::string_view rail, const std::function<void(std::size_t)>& place) {
  std::list<Child> children;
  std::vector<Buffer> addresses;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    children.emplace_back([&](Line& line) {
      place(rank);
      exchange_with_all(line, rank, rail);
    });
  }
  addresses.reserve(ranks);
  for (Child& child : children) addresses.push_back(child.line().get_bytes());
  for (Child& child : children) {
    for (const Buffer& address : addresses) child.line().put_bytes(address);
  }
  for (int barriers = 0; barriers < 2; ++barriers) {
    for (Child& child : children) std::ignore = child.line().get();
    for (Child& child : children) child.line().put(0);
  }
}

TEST(Crowd, OnOneHostAllReachAllBySharedMemory) {
  isolated([] { all_to_all("shm", [](std::size_t) {}); });
}

// Through a router: on a switch, their neighbours would overflow the one table that the kernel has
// for all namespaces.
TEST(Crowd, OfHostsAllReachAllByTcp) {
  isolated([] {
    need_own_network();
    const Network router;
    router.set("ipv4/ip_forward", 1);
    const std::vector<Network> hosts(ranks);
    std::string commands;
    for (std::size_t i = 0; i < ranks; ++i) {
      const std::string subnet = "10.1." + std::to_string(i);
      const std::string port = "to" + std::to_string(i) + "-";
      hosts[i].cable(router, {"wire"}, port);
      hosts[i].ip("address add " + subnet + ".2/24 dev wire\nroute add default via " + subnet +
                  ".1");
      commands += "address add " + subnet + ".1/24 dev " + port + "wire\n";
    }
    router.ip(commands);
    all_to_all("tcp:wire", [&](std::size_t rank) { hosts[rank].enter(); });
  });
}

}  // namespace
}  // namespace polyrail::test
