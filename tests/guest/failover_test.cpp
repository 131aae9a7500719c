// A cable that fails and returns under traffic of every kind.
#include <gtest/gtest.h>

#include <optional>
#include <tuple>

#include "guest/cables.h"
#include "system/links/mix.h"

namespace polyrail::test {
namespace {

constexpr std::size_t a_share = 256 * kib;

void await_traffic(Mix& mix, Side& side, const std::string& rail) {
  const RailTraffic before = side.traffic(rail);
  mix.run_until("traffic both ways on " + rail, [&] {
    const RailTraffic now = side.traffic(rail);
    return now.bytes_sent > before.bytes_sent + a_share &&
           now.bytes_received > before.bytes_received + a_share;
  });
}

// The flag says whether TCP takes over, or the second cable.
class BrokenRail : public testing::TestWithParam<std::tuple<Fault, bool>> {};

INSTANTIATE_TEST_SUITE_P(, BrokenRail,
                         testing::Combine(testing::Values(Fault::own_end_down, Fault::far_end_down,
                                                          Fault::silent_loss),
                                          testing::Bool()),
                         [](const auto& test) {
                           return testing::PrintToString(std::get<Fault>(test.param)) +
                                  (std::get<bool>(test.param) ? "_to_tcp" : "_to_port");
                         });

TEST_P(BrokenRail, LosesNothingAndRejoins) {
  const bool to_tcp = std::get<bool>(GetParam());
  const std::string& broken = near_rails[0];
  const std::string& spare = to_tcp ? loopback : near_rails[1];
  across(
      {.cables = to_tcp ? 1 : 2, .with_tcp = to_tcp},
      [&](HostSide& side) {
        link_up(side, 2);
        Mix mix(side);
        await_traffic(mix, side, broken);

        std::optional<Outage> outage;
        mix.during([&] { outage.emplace(std::get<Fault>(GetParam())); });
        mix.run_until("the link to be closed", [&] { return side.traffic(broken).links == 0; });
        const RailTraffic at_loss = side.traffic(broken);
        EXPECT_GE(at_loss.lost_links, 1U);
        mix.advance();
        await_traffic(mix, side, spare);
        EXPECT_EQ(side.traffic(broken).bytes_received, at_loss.bytes_received);

        mix.during([&] { outage.reset(); });
        mix.run_until("the link to return", [&] { return side.traffic(broken).links == 1; });
        await_traffic(mix, side, broken);
        mix.finish();
        EXPECT_EQ(side.traffic(spare).lost_links, 0U);
      },
      [](HostSide& side) {
        link_up(side, 2);
        Mix::follow(side);
      });
}

}  // namespace
}  // namespace polyrail::test
