// Numbered wires between two hosts, the ways to cut one, and what an endpoint makes of them.
#pragma once

#include <array>
#include <iosfwd>
#include <string>
#include <vector>

#include "support/network.h"

namespace polyrail {
void PrintTo(EventKind kind, std::ostream* out);
void PrintTo(const Event& event, std::ostream* out);
}  // namespace polyrail

namespace polyrail::test {

// So that only a test of the timeout can meet it.
inline const Config patient{.peer_timeout = 1h};

// A message that is worth striping, and what shows that a link takes part.
inline constexpr std::size_t several_chunks = sanitized ? mib : 8 * mib;
inline constexpr std::size_t a_share = (sanitized ? 48 : 256) * kib;

// Wire 3 is the interface "wire3", and the rail "tcp:wire3", on both hosts.
std::string wire(int number);
std::string rail(int number);
std::vector<std::string> wires(int count);
std::string near_address(int number);
std::string far_address(int number);

// Lays `count` wires, each with an IPv4 subnet of its own.
void lay_wires(const TwoHosts& hosts, int count);
// Limits what each host sends on the wire.
void shape(const TwoHosts& hosts, int number, int megabits_per_second);

// Runs the scripts on two patient hosts, once each of `count` wires has its link.
void over_wires(int count, const std::function<void(HostSide&, const TwoHosts&)>& near,
                const HostScript& far, Clock::duration allowed = 5 * patience);
// The same on wires that have been laid.
void over_wires(const TwoHosts& hosts, int count, const HostScript& near, const HostScript& far);

// Inward and outward are as the near host sees them.
enum class Cut : std::uint8_t { own_down, far_down, drop_outward, drop_inward, drop_both, reset };
inline constexpr std::array every_cut{Cut::own_down,    Cut::far_down,  Cut::drop_outward,
                                      Cut::drop_inward, Cut::drop_both, Cut::reset};
void PrintTo(Cut how, std::ostream* out);

// The near host's process calls these.
void cut(const TwoHosts& hosts, int number, Cut how);
void mend(const TwoHosts& hosts, int number, Cut how);

// First contact, in which only the side that calls dial() opens a link.
inline constexpr std::uint64_t first_contact = 0x6469'616c;  // its tag
void dial(Side& side);
void answer(Side& side);

// The receiver takes one message after another, until the sender puts a 0 on the line.
void send_one(Side& side, std::size_t size);
void receive_until_told(Side& side);

// Whether the wire has one link, which is not suspect.
bool healthy(const Side& side, int number);
// Returns once this process has `count` links and as many connections, and they have stopped
// changing.
void await_links(Side& side, std::size_t count);

// Takes the endpoint's events, and returns those that tell of a failure.
std::vector<Event> failure_events(Side& side);

}  // namespace polyrail::test
