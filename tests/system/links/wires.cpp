#include "system/links/wires.h"

#include <gtest/gtest.h>

#include "support/inspect.h"

namespace polyrail {

void PrintTo(EventKind kind, std::ostream* out) { *out << to_string(kind); }

void PrintTo(const Event& event, std::ostream* out) {
  *out << to_string(event.kind) << ' ' << event.rail << " (" << event.detail << ')';
}

}  // namespace polyrail

namespace polyrail::test {
namespace {

// On arrival, since a sender's kernel would tell the socket of a packet that it drops itself.
void drop_input(const Network& host, int number, bool dropping) {
  const std::string table = "table netdev " + wire(number);
  host.nft(dropping ? table + " { chain input { type filter hook ingress device " + wire(number) +
                          " priority 0; policy drop; }; }"
                    : "delete " + table);
}

void set_cut(const TwoHosts& hosts, int number, Cut how, bool on) {
  const std::string state = "link set " + wire(number) + (on ? " down" : " up");
  if (how == Cut::own_down) hosts.near.ip(state);
  if (how == Cut::far_down) hosts.far.ip(state);
  if (how == Cut::drop_outward || how == Cut::drop_both) drop_input(hosts.far, number, on);
  if (how == Cut::drop_inward || how == Cut::drop_both) drop_input(hosts.near, number, on);
  if (how == Cut::reset && on) reset_connections(near_address(number));
}

}  // namespace

std::string wire(int number) { return "wire" + std::to_string(number); }

std::string rail(int number) { return "tcp:" + wire(number); }

std::vector<std::string> wires(int count) {
  std::vector<std::string> names;
  for (int i = 0; i < count; ++i) names.push_back(wire(i));
  return names;
}

std::string near_address(int number) { return "198.18." + std::to_string(number) + ".1"; }

std::string far_address(int number) { return "198.18." + std::to_string(number) + ".2"; }

void lay_wires(const TwoHosts& hosts, int count) {
  hosts.near.cable(hosts.far, wires(count));
  std::string near;
  std::string far;
  for (int i = 0; i < count; ++i) {
    near += "address add " + near_address(i) + "/24 dev " + wire(i) + "\n";
    far += "address add " + far_address(i) + "/24 dev " + wire(i) + "\n";
  }
  hosts.near.ip(near);
  hosts.far.ip(far);
}

void shape(const TwoHosts& hosts, int number, int megabits_per_second) {
  const std::string command = "qdisc replace dev " + wire(number) + " root tbf rate " +
                              std::to_string(megabits_per_second) + "mbit burst 72k latency 50ms";
  hosts.near.tc(command);
  hosts.far.tc(command);
}

void over_wires(const TwoHosts& hosts, int count, const HostScript& near, const HostScript& far) {
  hosts.converse({.config = patient,
                  .script =
                      [&](HostSide& side) {
                        dial(side);
                        await_links(side, count);
                        side.meet();
                        near(side);
                      }},
                 {.config = patient, .script = [&](HostSide& side) {
                    answer(side);
                    await_links(side, count);
                    side.meet();
                    far(side);
                  }});
}

void over_wires(int count, const std::function<void(HostSide&, const TwoHosts&)>& near,
                const HostScript& far, Clock::duration allowed) {
  const auto body = [&](const TwoHosts& hosts) {
    lay_wires(hosts, count);
    over_wires(hosts, count, [&](HostSide& side) { near(side, hosts); }, far);
  };
  on_two_hosts(body, allowed);
}

void PrintTo(Cut how, std::ostream* out) {
  constexpr std::array names{"own_down",    "far_down",  "drop_outward",
                             "drop_inward", "drop_both", "reset"};
  *out << names.at(static_cast<std::size_t>(how));
}

void cut(const TwoHosts& hosts, int number, Cut how) { set_cut(hosts, number, how, true); }

void mend(const TwoHosts& hosts, int number, Cut how) { set_cut(hosts, number, how, false); }

void dial(Side& side) { side.send(first_contact, 0, {.level = Level::delivered}); }

void answer(Side& side) {
  EXPECT_EQ(side.outcome(side.endpoint.receive(any_peer, first_contact, {})), Status::ok);
}

void send_one(Side& side, std::size_t size) {
  side.line.put(size);
  side.send(1, size);
}

void receive_until_told(Side& side) {
  while (const std::size_t size = side.line.get()) side.receive(1, size);
}

bool healthy(const Side& side, int number) {
  const RailTraffic traffic = side.traffic(rail(number));
  return traffic.links == 1 && traffic.suspect_links == 0;
}

// The counts are also right for a moment while the first connection stands in for the last pair.
void await_links(Side& side, std::size_t count) {
  auto since = Clock::now();
  await((std::to_string(count) + " links, and no other connection").c_str(), [&] {
    if (side.links() != count || tcp_connections().size() != count) since = Clock::now();
    return Clock::now() - since > 2 * a_while;
  });
}

std::vector<Event> failure_events(Side& side) {
  std::vector<Event> events = side.endpoint.events();
  std::erase_if(events, [](const Event& event) {
    return event.kind == EventKind::link_up || event.kind == EventKind::peer_up;
  });
  return events;
}

}  // namespace polyrail::test
