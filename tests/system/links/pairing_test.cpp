// Which interfaces of two hosts become links, and that each link's traffic takes its own.
#include <gmock/gmock.h>

#include <algorithm>

#include "support/inspect.h"
#include "system/links/wires.h"

namespace polyrail::test {
namespace {

using testing::IsEmpty;

// One side's view of a topology.
struct Expected {
  std::size_t links = 0;
  std::vector<std::string> interfaces;  // those that carry them; empty if any may
};

// Sends until each interface has carried a share. The kernel must agree that it left by that one.
void send_over_all(Side& side, const Network& host, const std::vector<std::string>& interfaces) {
  const auto sent = [&](const std::string& name) { return side.traffic("tcp:" + name).bytes_sent; };
  const auto has_carried = [&](const std::string& name) { return sent(name) >= a_share; };
  const Deadline deadline("traffic on every interface");
  do {
    deadline.check();
    ASSERT_NO_FATAL_FAILURE(send_one(side, several_chunks));
  } while (!std::ranges::all_of(interfaces, has_carried));
  side.line.put(0);
  for (const RailTraffic& each : side.endpoint.traffic()) {
    if (each.bytes_sent == 0) continue;
    // A chunk that another link overtook may still be leaving.
    await(("the kernel to count the bytes of " + each.name).c_str(),
          [&] { return host.bytes_sent(each.name.substr(sizeof "tcp")) >= each.bytes_sent; });
  }
}

void expect_only(Side& side, const Expected& expected) {
  EXPECT_EQ(side.links(), expected.links);
  EXPECT_EQ(tcp_connections().size(), expected.links);
  EXPECT_THAT(failure_events(side), IsEmpty());
  if (expected.interfaces.empty()) return;
  for (const RailTraffic& each : side.endpoint.traffic()) {
    const bool wanted = std::ranges::any_of(
        expected.interfaces, [&](const std::string& name) { return each.name == "tcp:" + name; });
    EXPECT_EQ(each.links != 0, wanted) << each.name;
  }
}

struct Pairing {
  Expected near;
  Expected far = near;
  Config near_config = patient;
  Config far_config = patient;
  Script near_contact = dial;
  Script far_contact = answer;
};

// The hosts are patient, so waiting for a pair that leads nowhere would fail the test.
void expect_pairing(const TwoHosts& hosts, const Pairing& pairing) {
  hosts.converse({.config = pairing.near_config,
                  .script =
                      [&](Side& side) {
                        pairing.near_contact(side);
                        await_links(side, pairing.near.links);
                        side.meet();
                        send_over_all(side, hosts.near, pairing.near.interfaces);
                        receive_until_told(side);
                        expect_only(side, pairing.near);
                      }},
                 {.config = pairing.far_config, .script = [&](Side& side) {
                    pairing.far_contact(side);
                    await_links(side, pairing.far.links);
                    side.meet();
                    receive_until_told(side);
                    send_over_all(side, hosts.far, pairing.far.interfaces);
                    expect_only(side, pairing.far);
                  }});
}

// A bridge in a namespace of its own, with so many interfaces of each host.
void plug_in(const Network& the_switch, const TwoHosts& hosts, int near_count, int far_count) {
  hosts.near.cable(the_switch, wires(near_count), "near_");
  hosts.far.cable(the_switch, wires(far_count), "far_");
  std::string commands = "link add bridge0 up type bridge\n";
  for (const auto& name : wires(near_count))
    commands += "link set near_" + name + " master bridge0\n";
  for (const auto& name : wires(far_count))
    commands += "link set far_" + name + " master bridge0\n";
  the_switch.ip(commands);
}

void share_one_subnet(const TwoHosts& hosts, int near_count, int far_count) {
  for (int i = 0; i < near_count; ++i) {
    hosts.near.ip("address add 192.0.2.1" + std::to_string(i) + "/24 dev " + wire(i));
  }
  for (int i = 0; i < far_count; ++i) {
    hosts.far.ip("address add 192.0.2.2" + std::to_string(i) + "/24 dev " + wire(i));
  }
}

// By default every interface answers ARP for all of its host's addresses, so that on one switch
// either of them may get the packets for both.
void answer_arp_by_interface(const TwoHosts& hosts) {
  for (const Network* host : {&hosts.near, &hosts.far}) {
    host->set("ipv4/conf/all/arp_ignore", 1);
    host->set("ipv4/conf/all/arp_announce", 2);
  }
}

class Interfaces : public testing::TestWithParam<int> {};

INSTANTIATE_TEST_SUITE_P(, Interfaces, testing::Values(1, 2, 4, 32),
                         testing::PrintToStringParamName());

TEST_P(Interfaces, EachGetOneConnectionAndCarryTraffic) {
  on_two_hosts([](const TwoHosts& hosts) {
    lay_wires(hosts, GetParam());
    expect_pairing(hosts, {.near = {static_cast<std::size_t>(GetParam()), wires(GetParam())}});
  });
}

TEST(Pairs, AreFoundBeyondWhatTheCompactAddressHolds) {
  on_two_hosts([](const TwoHosts& hosts) {
    lay_wires(hosts, 12);
    expect_pairing(hosts, {.near = {12, wires(12)}, .near_contact = [](Side& side) {
                             ASSERT_EQ(side.endpoint.remove_peer(side.peer), Status::ok);
                             side.peer = side.endpoint.add_peer(
                                 Address::from_bytes(side.peer_address.compact()));
                             dial(side);
                           }});
  });
}

TEST(Pairs, FormOverIpv6AndBesideIpv4) {
  on_two_hosts([](const TwoHosts& hosts) {
    if (access("/proc/net/if_inet6", F_OK) != 0) throw Skip{"this kernel has no IPv6"};
    hosts.near.cable(hosts.far, wires(4));
    const auto addresses = [](const std::string& host) {
      return "address add 2001:db8:0::" + host + "/64 dev wire0 nodad\n" +
             "address add 2001:db8:1::" + host + "/64 dev wire1 nodad\n" + "address add 198.18.2." +
             host + "/24 dev wire2\n" + "address add 2001:db8:3::" + host +
             "/64 dev wire3 nodad\n" + "address add 198.18.3." + host + "/24 dev wire3\n";
    };
    hosts.near.ip(addresses("1"));
    hosts.far.ip(addresses("2"));
    expect_pairing(hosts, {.near = {4, wires(4)}});
  });
}

TEST(Pairs, LeaveOutAnInterfaceThatHasNoCounterpart) {
  on_two_hosts([](const TwoHosts& hosts) {
    const Network elsewhere;
    hosts.near.cable(elsewhere, {"spare0"});
    hosts.far.cable(elsewhere, {"spare1", "spare2"});
    hosts.near.ip("address add 192.0.2.1/24 dev spare0");
    hosts.far.ip("address add 198.51.100.2/24 dev spare1\naddress add 203.0.113.2/24 dev spare2");
    lay_wires(hosts, 2);
    expect_pairing(hosts, {.near = {2, wires(2)}});
  });
}

TEST(Pairs, LeaveOutABridgeWithTheSameAddressOnBothHosts) {
  on_two_hosts([](const TwoHosts& hosts) {
    for (const Network* host : {&hosts.near, &hosts.far}) {
      host->ip(
          "link add docker0 type bridge\n"
          "address add 172.17.0.1/16 dev docker0\n"
          "link set docker0 up");
      host->visit([] { await_running("docker0"); });
    }
    lay_wires(hosts, 2);
    const CapturedLog log;
    expect_pairing(hosts, {.near = {2, wires(2)}});
    EXPECT_EQ(log.lines_with("docker0"), 0U);
  });
}

TEST(Pairs, ThatLeadNowhereCostNeitherAnErrorNorADelay) {
  on_two_hosts([](const TwoHosts& hosts) {
    const Network nowhere;
    hosts.near.cable(nowhere, {"mute", "refusing"}, "near_");
    hosts.far.cable(nowhere, {"mute", "refusing"}, "far_");
    // A dial on the one is never answered. On the other it fails soon, for want of a neighbour.
    hosts.near.ip(
        "address add 192.0.2.1/24 dev mute\n"
        "neighbour add 192.0.2.2 lladdr 02:00:00:00:00:99 dev mute\n"
        "address add 198.51.100.1/24 dev refusing\n"
        "ntable change name arp_cache dev refusing retrans 10 mcast_probes 1");
    hosts.far.ip("address add 192.0.2.2/24 dev mute\naddress add 198.51.100.2/24 dev refusing");
    lay_wires(hosts, 2);
    const CapturedLog log;
    expect_pairing(hosts, {.near = {2, wires(2)}});
    EXPECT_EQ(log.lines_with("tcp:mute") + log.lines_with("tcp:refusing"), 0U);
  });
}

TEST(Pairs, OnTwoCablesInOneSubnetEachSendByTheirOwnInterface) {
  on_two_hosts([](const TwoHosts& hosts) {
    hosts.near.cable(hosts.far, wires(2));
    share_one_subnet(hosts, 2, 2);
    expect_pairing(hosts, {.near = {2, wires(2)}});
  });
}

TEST(Pairs, OnOneSwitchEachSendByTheirOwnInterface) {
  on_two_hosts([](const TwoHosts& hosts) {
    const Network the_switch;
    plug_in(the_switch, hosts, 2, 2);
    answer_arp_by_interface(hosts);
    share_one_subnet(hosts, 2, 2);
    expect_pairing(hosts, {.near = {2, wires(2)}});
  });
}

TEST(Pairs, OnOneSwitchWorkThoughArpMixesUpTheInterfaces) {
  on_two_hosts([](const TwoHosts& hosts) {
    const Network the_switch;
    plug_in(the_switch, hosts, 2, 2);
    share_one_subnet(hosts, 2, 2);
    expect_pairing(hosts, {.near = {2, wires(2)}, .far = {2, {}}});
  });
}

TEST(Pairs, ShareOutTheInterfacesOfTheHostThatHasFewer) {
  for (const auto& counts : {std::pair{3, 1}, {1, 3}, {2, 3}}) {
    SCOPED_TRACE(testing::PrintToString(counts));
    on_two_hosts([&](const TwoHosts& hosts) {
      const Network the_switch;
      plug_in(the_switch, hosts, counts.first, counts.second);
      answer_arp_by_interface(hosts);
      share_one_subnet(hosts, counts.first, counts.second);
      expect_pairing(hosts, {.near = {3, wires(counts.first)}, .far = {3, wires(counts.second)}});
    });
  }
}

TEST(Pairs, FormThroughARouterWithNoCommonSubnet) {
  on_two_hosts([](const TwoHosts& hosts) {
    const Network router;
    hosts.near.cable(router, wires(2), "near_");
    hosts.far.cable(router, wires(2), "far_");
    router.set("ipv4/ip_forward", 1);
    for (int i = 0; i < 2; ++i) {
      const std::string near = "198.18." + std::to_string(i);
      const std::string far = "198.19." + std::to_string(i);
      router.ip("address add " + near + ".254/24 dev near_" + wire(i) + "\n" +  //
                "address add " + far + ".254/24 dev far_" + wire(i));
      hosts.near.ip("address add " + near + ".1/24 dev " + wire(i) + "\n" +  //
                    "route add " + far + ".0/24 via " + near + ".254");
      hosts.far.ip("address add " + far + ".2/24 dev " + wire(i) + "\n" +  //
                   "route add " + near + ".0/24 via " + far + ".254");
    }
    expect_pairing(hosts, {.near = {2, wires(2)}});
  });
}

TEST(Pairs, UseOnlyTheRailsThatBothHostsSelect) {
  on_two_hosts([](const TwoHosts& hosts) {
    lay_wires(hosts, 4);
    setenv("POLYRAIL_RAILS", "tcp:wire1,tcp:wire2,tcp:wire3", 1);
    expect_pairing(hosts, {.near = {2, {"wire1", "wire3"}},
                           .far_config = {.rails = "^tcp:wire2", .peer_timeout = 1h}});
    for (const char* const unused : {"wire0", "wire2"}) {
      EXPECT_LT(hosts.near.bytes_sent(unused) + hosts.far.bytes_sent(unused), 32 * kib) << unused;
    }
  });
}

TEST(Pairs, HaveOneConnectionEachThoughBothSidesDialAtOnce) {
  const Script contact = [](Side& side) {
    side.meet();
    side.greet();
  };
  // Who wins depends on timing and on the endpoints' random identities.
  for (int round = 0; round < (sanitized ? 2 : 5); ++round) {
    on_two_hosts([&](const TwoHosts& hosts) {
      lay_wires(hosts, 3);
      expect_pairing(hosts,
                     {.near = {3, wires(3)}, .near_contact = contact, .far_contact = contact});
    });
  }
}

}  // namespace
}  // namespace polyrail::test
