// Programs that send before they receive, as many MPI programs do, with POLYRAIL_FETCH_UNMATCHED.
#include "support/path.h"

namespace polyrail::test {
namespace {

constexpr std::size_t longest = 64 * kib;

PATH_SUITE(SendingFirst, every_path);

TEST_P(SendingFirst, BothSidesGetPastTheEagerLimitAndTheCredit) {
  config.eager_credit = 64 * kib;
  config.fetch_unmatched = longest;
  const auto script = [](std::uint64_t ours, std::uint64_t theirs) {
    return [=](Side& side) {
      constexpr std::array<std::pair<std::size_t, std::size_t>, 4> rounds{
          {{longest, 50}, {1024, 500}, {8, 5000}, {0, 1000}}};
      for (const auto& [size, count] : rounds) {
        for (std::size_t i = 0; i < count; ++i) side.send(ours, size);
      }
      for (const auto& [size, count] : rounds) side.receive_all(theirs, size, count);
    };
  };
  run(script(1, 2), script(2, 1));
}

TEST_P(SendingFirst, AReceiverThatMakesNoCallsFreesOnlySendsThatNeedNoMatch) {
  config.fetch_unmatched = longest;
  run(
      [](Side& side) {
        const Buffer buffer = pattern(longest, 1);
        const Request matched = side.endpoint.send(side.peer, 1, buffer, {.level = Level::matched});
        side.send(2, longest);
        EXPECT_TRUE(side.pending(matched));
        side.meet();
        EXPECT_EQ(side.outcome(matched), Status::ok);
      },
      [](Side& side) {
        side.meet();
        side.receive(2, longest);
        side.receive(1, longest);
      });
}

}  // namespace
}  // namespace polyrail::test
