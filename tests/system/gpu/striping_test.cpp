// GPU memory between two hosts: striped over two links, one of which is cut on the way.
#include <gtest/gtest.h>

#include "system/gpu/gpu.h"
#include "system/links/wires.h"
#include "system/one_sided/party.h"

namespace polyrail::test {
namespace {

enum class Act : std::uint8_t { send, write, read, pages };

constexpr std::size_t page_bytes = 16 * kib;
constexpr std::size_t size = 4 * mib;
constexpr std::uint64_t region_id = 7;

std::uint64_t carried(const Side& side, int number) {
  const RailTraffic traffic = side.traffic(rail(number));
  return traffic.bytes_sent + traffic.bytes_received;
}

// The same list on both sides leaves every page where it was, whatever its order.
Request post(Act act, Side& side, Bytes ours, Remote remote) {
  if (act == Act::send) return side.endpoint.send(side.peer, 1, ours, {.level = Level::matched});
  if (act == Act::write) return side.endpoint.write(ours, remote, 0);
  if (act == Act::read) return side.endpoint.read(ours, remote, 0);
  const auto pages = shuffled_pages(size / page_bytes, 1);
  return side.endpoint.write_pages(ours, pages, remote, pages, {.page_bytes = page_bytes});
}

// Transfers go on until one has seen the cut.
void lead(Act act, Cut how, HostSide& side, const TwoHosts& hosts) {
  const Bytes ours = gpu().buffer(Place::device, size);
  for (const int number : {0, 1}) shape(hosts, number, 400);
  const Remote remote = side.endpoint.import(side.peer, region_id);
  const Deadline deadline("the cut to be noticed");
  bool is_cut = false;
  for (std::uint64_t seed = 1; !is_cut || healthy(side, 0); ++seed, deadline.check()) {
    gpu().fill(ours, act == Act::read ? 0 : seed);
    side.line.put(seed);
    side.meet();
    const Request request = post(act, side, ours, remote);
    const Status early = side.endpoint.wait(request, 10ms).status;
    if (!is_cut && carried(side, 0) > a_share && carried(side, 1) > a_share) {
      cut(hosts, 0, how);
      is_cut = true;
    }
    EXPECT_EQ(early == Status::timed_out ? side.outcome(request) : early, Status::ok);
    EXPECT_TRUE(gpu().holds(ours, seed));
    side.meet();
    if (how == Cut::reset && side.traffic(rail(0)).lost_links != 0) break;
  }
  side.line.put(0);
}

void follow(Act act, HostSide& side) {
  const Bytes theirs = gpu().buffer(Place::device, size);
  const Region region = side.context.expose(theirs, Access::read_write, {.id = region_id});
  while (const std::uint64_t seed = side.line.get()) {
    gpu().fill(theirs, act == Act::read ? seed : 0);
    side.meet();
    if (act == Act::send) {
      EXPECT_EQ(side.outcome(side.endpoint.receive(side.peer, 1, theirs)), Status::ok);
    }
    side.meet();
    EXPECT_TRUE(gpu().holds(theirs, seed));
  }
}

class GpuStriping : public testing::TestWithParam<std::tuple<Act, Cut>> {};

std::string name_of(const testing::TestParamInfo<std::tuple<Act, Cut>>& test) {
  constexpr std::array names{"send_", "write_", "read_", "pages_"};
  return names.at(static_cast<std::size_t>(std::get<Act>(test.param))) +
         testing::PrintToString(std::get<Cut>(test.param));
}

INSTANTIATE_TEST_SUITE_P(, GpuStriping,
                         testing::Values(std::tuple{Act::send, Cut::drop_both},
                                         std::tuple{Act::send, Cut::reset},
                                         std::tuple{Act::write, Cut::own_down},
                                         std::tuple{Act::read, Cut::reset},
                                         std::tuple{Act::pages, Cut::drop_inward}),
                         name_of);

TEST_P(GpuStriping, UsesBothLinksAndOutlivesOne) {
  const Act act = std::get<Act>(GetParam());
  over_wires(
      2,
      [&](HostSide& side, const TwoHosts& hosts) {
        lead(act, std::get<Cut>(GetParam()), side, hosts);
      },
      [&](HostSide& side) { follow(act, side); });
}

}  // namespace
}  // namespace polyrail::test
