// Which interfaces of two hosts are joined.
#include "rail/tcp/pairing.h"

#include <gmock/gmock.h>

namespace polyrail::rail::tcp {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;

// 10.0.subnet.host/24, or the like in IPv6.
wire::Ip on(int interface, int subnet, int host, bool v6 = false) {
  return {
      .v6 = v6,
      .bytes = {std::byte{10}, {}, static_cast<std::byte>(subnet), static_cast<std::byte>(host)},
      .prefix = 24,
      .interface = static_cast<std::uint8_t>(interface)};
}

std::vector<Pair> paired(
    const std::vector<wire::Ip>& ours, const std::vector<wire::Ip>& theirs,
    const std::function<bool(Pair)>& has_route = [](Pair) { return false; }) {
  return pair_up(ours, theirs, has_route);
}

TEST(Pairing, FollowsSubnetsWhateverTheOrder) {
  EXPECT_THAT(paired({on(1, 1, 1), on(2, 2, 1), on(3, 3, 1)}, {on(1, 2, 2), on(2, 1, 2)}),
              ElementsAre(Pair{0, 1}, Pair{1, 0}));
}

TEST(Pairing, SharesTheFewerInterfacesOfASubnetOut) {
  EXPECT_THAT(paired({on(1, 1, 1), on(2, 1, 2)}, {on(1, 1, 3), on(2, 1, 4), on(3, 1, 5)}),
              ElementsAre(Pair{0, 0}, Pair{1, 1}, Pair{0, 2}));
}

TEST(Pairing, JoinsTwoInterfacesOnceHoweverManyAddressesTheyHave) {
  EXPECT_THAT(paired({on(1, 1, 1), on(1, 2, 1), on(1, 1, 1, true)},
                     {on(1, 1, 2), on(1, 2, 2), on(1, 1, 2, true)}, [](Pair) { return true; }),
              ElementsAre(Pair{0, 0}));
}

TEST(Pairing, LeavesOutAnAddressThatBothHave) {
  EXPECT_THAT(
      paired({on(1, 17, 1), on(2, 1, 1)}, {on(1, 17, 1), on(2, 1, 2)}, [](Pair) { return true; }),
      ElementsAre(Pair{1, 1}));
}

TEST(Pairing, JoinsTheRestOneToOneWhereThereAreRoutes) {
  const std::vector ours{on(1, 1, 1), on(2, 2, 1)};
  const std::vector theirs{on(1, 3, 1), on(2, 4, 1)};
  EXPECT_THAT(paired(ours, theirs, [](Pair) { return true; }), ElementsAre(Pair{0, 0}, Pair{1, 1}));
  EXPECT_THAT(paired(ours, theirs, [](Pair pair) { return pair.ours != pair.theirs; }),
              UnorderedElementsAre(Pair{0, 1}, Pair{1, 0}));
  EXPECT_THAT(paired(ours, theirs, [](Pair pair) { return pair.ours == 1; }),
              ElementsAre(Pair{1, 0}, Pair{1, 1}));
}

TEST(Pairing, StopsAtItsLimit) {
  std::vector<wire::Ip> ours;
  std::vector<wire::Ip> theirs;
  for (int i = 1; i <= 128; ++i) {
    ours.push_back(on(i, i, 1));
    theirs.push_back(on(i, i, 2));
  }
  EXPECT_EQ(paired(ours, theirs).size(), max_pairs);
}

}  // namespace
}  // namespace polyrail::rail::tcp
