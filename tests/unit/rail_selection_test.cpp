// Which rails a value of POLYRAIL_RAILS leaves.
#include "base/rail_selection.h"

#include <gmock/gmock.h>
#include <polyrail/status.h>

namespace polyrail {
namespace {

using testing::HasSubstr;

constexpr const char* every_rail = "shm tcp:lo tcp:eth0 tcp:eth01 tcp:ETH0 ";

std::string left_by(const RailSelection& selection) {
  std::string left;
  for (const std::string rail : {"shm", "tcp:lo", "tcp:eth0", "tcp:eth01", "tcp:ETH0"}) {
    if (selection.allows(rail)) left += rail + " ";
  }
  return left;
}

std::string left_by(std::string_view text) { return left_by(RailSelection::parse(text)); }

std::string refusal(std::string_view text) {
  try {
    return "accepted as " + RailSelection::parse(text).text();
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(RailSelection, IsEveryRailByDefault) {
  EXPECT_EQ(left_by(RailSelection{}), every_rail);
  EXPECT_EQ(left_by("All"), every_rail);
  EXPECT_EQ(left_by("shm,all"), every_rail);
}

TEST(RailSelection, OfABareKindIsAllItsRails) {
  EXPECT_EQ(left_by("tcp"), "tcp:lo tcp:eth0 tcp:eth01 tcp:ETH0 ");
}

TEST(RailSelection, MatchesWholeInterfaceNamesInTheirOwnCase) {
  EXPECT_EQ(left_by("SHM,TCP:eth0"), "shm tcp:eth0 ");
  EXPECT_EQ(left_by("tcp:ETH0"), "tcp:ETH0 ");
}

TEST(RailSelection, WithALeadingCaretExcludesTheWholeList) {
  EXPECT_EQ(left_by("^tcp"), "shm ");
  EXPECT_EQ(left_by("^shm,tcp:lo"), "tcp:eth0 tcp:eth01 tcp:ETH0 ");
  EXPECT_EQ(left_by(" ^ shm, ^tcp:lo"), "tcp:eth0 tcp:eth01 tcp:ETH0 ");
}

TEST(RailSelection, IgnoresBlanksAndSpareCommas) {
  EXPECT_EQ(left_by(" shm , , tcp : lo,\r"), "shm tcp:lo ");
}

TEST(RailSelection, TakesKindsThatThisMachineMayLack) {
  EXPECT_EQ(left_by("verbs:mlx5_0,efa,cuda_ipc,shm"), "shm ");
}

TEST(RailSelection, IsWrittenInItsPlainForm) {
  EXPECT_EQ(RailSelection{}.text(), "all");
  EXPECT_EQ(RailSelection::parse("^ SHM, Tcp:Eth0:1").text(), "^shm,tcp:Eth0:1");
}

TEST(RailSelection, SuggestsTheNearestKind) {
  EXPECT_THAT(refusal("shm,tpc:lo"),
              HasSubstr("\"tpc\" is not a kind of rail (the nearest is tcp"));
  EXPECT_THAT(refusal("sm"), HasSubstr("nearest is shm"));
  EXPECT_THAT(refusal("cuda"), HasSubstr("nearest is cuda_ipc"));
  EXPECT_THAT(refusal("ibverbs"), HasSubstr("nearest is verbs"));
}

TEST(RailSelection, ThatIsMalformedIsRefusedWithTheReason) {
  EXPECT_THAT(refusal("^"), HasSubstr("names no rail"));
  EXPECT_THAT(refusal(" , "), HasSubstr("names no rail"));
  EXPECT_THAT(refusal("^all"), HasSubstr("excludes every rail"));
  EXPECT_THAT(refusal("tcp,^tcp:lo"), HasSubstr("at the start"));
  EXPECT_THAT(refusal("tcp:"), HasSubstr("device name must follow"));
  EXPECT_THAT(refusal("shm:0"), HasSubstr("takes no device"));
  EXPECT_THAT(refusal("tcp:lo shm"), HasSubstr("commas"));
  EXPECT_THAT(refusal(":lo"), HasSubstr("not a kind"));
}

}  // namespace
}  // namespace polyrail
