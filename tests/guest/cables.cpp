#include "guest/cables.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iterator>

namespace polyrail::test {
namespace {

void play(const Ends& ends, const std::array<std::string, 2>& own, Line& line, Child* other,
          const HostScript& script) {
  Config config = ends.config;
  config.rails =
      own[0] + (ends.cables > 1 ? "," + own[1] : "") + (ends.with_tcp ? "," + loopback : "");
  ends.prepare();
  HostSide side(Context(config), {}, line);
  side.other = other;
  script(side);
  line.hang_up();
}

void shell(const std::string& command) { EXPECT_EQ(std::system(command.c_str()), 0) << command; }

}  // namespace

void need_guest() {
  std::ifstream options("/proc/cmdline");
  if (std::count(std::istream_iterator<std::string>(options), {}, "polyrail.guest") == 0) {
    throw std::runtime_error("this program runs only in the guest: use scripts/test-verbs");
  }
}

void across(const Ends& ends, const HostScript& near, const HostScript& far) {
  need_guest();
  Child child([&](Line& line) { play(ends, far_rails, line, nullptr, far); });
  play(ends, near_rails, child.line(), &child, near);
}

void link_up(Side& side, std::uint64_t links) {
  side.greet();
  await("every link", [&] { return side.links() == links; });
  side.meet();
}

std::uint64_t bytes_on_cable(int cable) {
  std::ifstream counter("/sys/class/net/veth" + std::to_string(2 * cable) + "/statistics/tx_bytes");
  std::uint64_t bytes = 0;
  EXPECT_TRUE(counter >> bytes) << "there is no cable " << cable;
  return bytes;
}

void PrintTo(Fault fault, std::ostream* out) {
  *out << std::array{"own_end_down", "far_end_down", "silent_loss"}.at(static_cast<int>(fault));
}

Outage::Outage(Fault fault) {
  need_guest();
  if (fault == Fault::silent_loss) {
    shell("for end in 0 1; do tc qdisc add dev veth$end root netem loss 100% || exit; done");
    remedy_ = "for end in 0 1; do tc qdisc delete dev veth$end root || exit; done";
  } else {
    const std::string set =
        fault == Fault::own_end_down ? "ip link set veth0" : "ip link set veth1";
    shell(set + " down");
    remedy_ = set + " up";
  }
}

Outage::~Outage() { shell(remedy_); }

}  // namespace polyrail::test
