// TCP between two network namespaces, and connections that are cut or reset.
#include "support/network.h"

#include <random>

#include "support/inspect.h"
#include "support/path.h"

namespace polyrail::test {
namespace {

// Two hosts, and the veth pair "wire" between them.
void between(const Host& near, const Host& far) {
  on_two_hosts([&](const TwoHosts& hosts) {
    hosts.near.cable(hosts.far, {"wire"});
    hosts.converse(near, far);
  });
}

constexpr const char* near_ip = "address add 192.0.2.1/24 dev wire\n";
constexpr const char* far_ip = "address add 192.0.2.2/24 dev wire\n";

// From the near host, half of these addresses have no route, and half a route that leads nowhere.
std::string decoys(int count) {
  std::string commands;
  for (int i = 1; i <= count; ++i) {
    commands += "address add " + std::string(i % 2 == 0 ? "198.51.100." : "203.0.113.") +
                std::to_string(i) + "/32 dev wire\n";
  }
  return commands;
}

constexpr const char* route_to_nowhere =
    "neighbour add 192.0.2.99 lladdr 02:00:00:00:00:99 dev wire\n"
    "route add 203.0.113.0/24 via 192.0.2.99\n";

void send_large(Side& side) {
  side.send(1, large);
  EXPECT_EQ(side.traffic("tcp:wire").bytes_sent, large);
  await("one connection", [&] { return tcp_connections().size() == 1; });
}

// From any source, so that this side opens no link.
void receive_large(Side& side) {
  Buffer buffer(large);
  const Completion received = side.finish(side.endpoint.receive(any_peer, 1, buffer));
  EXPECT_EQ(received.status, Status::ok);
  EXPECT_EQ(received.peer, side.peer);
  EXPECT_TRUE(holds(buffer, 1));
}

void know_only_the_compact_form(Side& side) {
  ASSERT_EQ(side.endpoint.remove_peer(side.peer), Status::ok);
  side.peer = side.endpoint.add_peer(Address::from_bytes(side.peer_address.compact()));
}

TEST(TwoHosts, TalkOverIpv6Alone) {
  between({.setup = "address add 2001:db8::1/64 dev wire nodad", .script = send_large},
          {.setup = "address add 2001:db8::2/64 dev wire nodad", .script = receive_large});
}

TEST(TwoHosts, FindTheOneAddressThatWorksAmongMany) {
  between({.setup = std::string(near_ip) + route_to_nowhere, .script = send_large},
          {.setup = decoys(40) + far_ip, .script = receive_large});
}

TEST(TwoHosts, TryEveryAddressOfTheCompactForm) {
  // On another subnet than the near host, so that nothing marks it out from the decoys.
  between({.setup = std::string(near_ip) + route_to_nowhere + "route add 198.18.0.0/24 dev wire",
           .script =
               [](Side& side) {
                 know_only_the_compact_form(side);
                 send_large(side);
                 EXPECT_GT(side.peer_address.bytes().size(), Address::compact_bytes);
                 EXPECT_EQ(side.endpoint.peer_info(side.peer).address.text(),
                           side.peer_address.text());
               }},
          {.setup = decoys(6) + "address add 198.18.0.2/32 dev wire\n"
                                "address add 198.19.0.2/32 dev wire\n"
                                "address add 198.19.0.3/32 dev wire\n"
                                "route add 192.0.2.0/24 dev wire",
           .script = receive_large});
}

TEST(TwoHosts, GiveUpOnAPeerThatNeverAnswers) {
  between({.config = {.peer_timeout = 300ms},
           .setup = std::string(near_ip) + route_to_nowhere,
           .script =
               [](Side& side) {
                 const auto start = Clock::now();
                 EXPECT_EQ(side.outcome(side.endpoint.send(side.peer, 1, {})),
                           Status::peer_unreachable);
                 EXPECT_GE(Clock::now() - start, 300ms);
               }},
          {.setup = decoys(2), .script = [](Side&) {}});
}

struct Cut {
  const char* name;
  const char* make;
  const char* mend;
};

void PrintTo(const Cut& cut, std::ostream* out) { *out << cut.name; }

class CutLink : public testing::TestWithParam<Cut> {};

INSTANTIATE_TEST_SUITE_P(
    , CutLink,
    testing::Values(Cut{"interface_down", "link set wire down", "link set wire up"},
                    Cut{"silent_loss",
                        "neighbour replace 192.0.2.2 lladdr 02:00:00:00:00:99 dev wire",
                        "neighbour delete 192.0.2.2 dev wire"}),
    testing::PrintToStringParamName());

TEST_P(CutLink, MendedInTimeLosesNothing) {
  between({.config = {.peer_timeout = 1h},
           .setup = near_ip,
           .script =
               [](Side& side) {
                 side.greet();
                 ip(GetParam().make);
                 for (std::uint64_t tag = 0; tag < 10; ++tag) side.send(tag, small);
                 const Buffer buffer = pattern(large, 10);
                 const Request request = side.endpoint.send(side.peer, 10, buffer);
                 EXPECT_TRUE(side.pending(request, 500ms));
                 ip(GetParam().mend);
                 EXPECT_EQ(side.outcome(request), Status::ok);
               }},
          {.config = {.peer_timeout = 1h}, .setup = far_ip, .script = [](Side& side) {
             side.greet();
             for (std::uint64_t tag = 0; tag < 10; ++tag) side.receive(tag, small);
             side.receive(10, large);
             EXPECT_EQ(side.endpoint.peek(side.peer, 0, {.ignore = 15}).status, Status::not_found);
           }});
}

TEST_P(CutLink, FailsAReceiveThatSendsNothing) {
  between({.config = {.peer_timeout = 300ms},
           .setup = near_ip,
           .script =
               [](Side& side) {
                 side.greet();
                 const Request request = side.endpoint.receive(side.peer, 1, {});
                 EXPECT_TRUE(side.pending(request, 600ms)) << "though a quiet link is healthy";
                 ip(GetParam().make);
                 EXPECT_EQ(side.outcome(request), Status::peer_unreachable);
               }},
          {.config = {.peer_timeout = 300ms}, .setup = far_ip, .script = &Side::greet});
}

TEST_P(CutLink, PastTheTimeoutFailsThePeerWhichLaterLearnsOfIt) {
  static constexpr auto timeout = 500ms;
  const auto start_afresh = [](Side& side) {
    side.meet();
    EXPECT_EQ(side.endpoint.add_peer(side.peer_address), side.peer);
    side.meet();
    side.greet();
    EXPECT_EQ(side.endpoint.peek(side.peer, 1).status, Status::not_found)
        << "a failed send came back";
  };
  between({.config = {.peer_timeout = timeout},
           .setup = near_ip,
           .script =
               [&](Side& side) {
                 side.greet();
                 const auto start = Clock::now();
                 ip(GetParam().make);
                 const Request request =
                     side.endpoint.send(side.peer, 1, {}, {.level = Level::delivered});
                 EXPECT_EQ(side.outcome(request), Status::peer_unreachable);
                 EXPECT_GE(Clock::now() - start, timeout);
                 ip(GetParam().mend);
                 side.meet();
                 start_afresh(side);
               }},
          {.config = {.peer_timeout = 1h}, .setup = far_ip, .script = [&](Side& side) {
             side.greet();
             const Request request = side.endpoint.receive(side.peer, 2, {});
             side.meet();
             std::ignore = side.endpoint.inject(side.peer, 3, {});  // sooner than a keepalive
             EXPECT_EQ(side.outcome(request), Status::peer_reset);
             start_afresh(side);
           }});
}

PATH_SUITE(Reset, tcp_paths);

TEST_P(Reset, InMidStreamLosesAndDoublesNothing) {
  static constexpr std::size_t rounds = sanitized ? 10 : 30;
  static constexpr std::size_t window = 40;
  const auto size_of = [](std::size_t i) { return i % 10 == 3 ? large : 37 * i * i; };
  const auto play = [&](unsigned seed) {
    return [=](Side& side) {
      std::mt19937 random(seed);
      side.greet();
      for (std::size_t round = 0; round < rounds; ++round) {
        std::vector<Buffer> out;
        std::vector<Buffer> in;
        for (std::size_t i = 0; i < window; ++i) {
          out.push_back(pattern(size_of(i), (round * window) + i));
          in.emplace_back(size_of(i));
        }
        side.meet();
        std::vector<Request> requests;
        for (std::size_t i = 0; i < window; ++i) {
          requests.push_back(side.endpoint.send(side.peer, 1, out[i]));
          requests.push_back(side.endpoint.receive(side.peer, 1, in[i]));
        }
        for (const Request request : requests) {
          if (random() % window == 0) reset_connections();
          ASSERT_EQ(side.outcome(request), Status::ok) << side.endpoint.peer_info(side.peer).detail;
        }
        for (std::size_t i = 0; i < window; ++i) ASSERT_TRUE(holds(in[i], (round * window) + i));
      }
      side.greet();
      EXPECT_EQ(side.endpoint.peek(side.peer, 1).status, Status::not_found);
    };
  };
  run(play(1), play(2));
}

TEST_P(Reset, ACompletedSendStillArrivesWithNoFurtherCall) {
  run(
      [](Side& side) {
        side.greet();
        side.other->stop();
        // More than the peer's socket takes, so that some are still in ours.
        for (int i = 0; i < 200; ++i) side.send(1, 2 * kib);
        reset_connections();
        side.other->resume();
        side.meet();
      },
      [](Side& side) {
        side.greet();
        for (int i = 0; i < 200; ++i) side.receive(1, 2 * kib);
        side.meet();
      });
}

}  // namespace
}  // namespace polyrail::test
