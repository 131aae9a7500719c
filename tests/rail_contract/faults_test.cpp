// Each error of a device loses the link once, with its reason, and leaves the rail able to dial.
#include <gmock/gmock.h>

#include "os/system.h"
#include "rail_contract/bench.h"

namespace polyrail::contract {
namespace {

using test::rdma::controls;
using test::rdma::Fault;
using testing::HasSubstr;

constexpr test::rdma::Port near_port{.device = 0};

bool send_number(const End& from, std::uint32_t number) {
  return from.got.link->send(std::as_bytes(std::span(&number, 1)), false) != rail::Sent::busy;
}

void expect_traffic(Bench& bench, std::uint32_t count) {
  std::vector<Buffer>& frames = bench.far().got.frames;
  frames.clear();
  for (std::uint32_t number = 0; number < count; ++number) {
    ASSERT_TRUE(bench.poll_until([&] { return send_number(bench.near(), number); }));
  }
  ASSERT_TRUE(bench.poll_until([&] { return frames.size() >= count; }));
  ASSERT_EQ(frames.size(), count);
  for (std::uint32_t number = 0; number < count; ++number) {
    ASSERT_EQ(load<std::uint32_t>(frames[number].data()), number);
  }
}

// Returns why the link was lost.
std::string fail_and_dial_again(const std::string& kind, const Fault& fault) {
  Bench bench(kind);
  Recorder& near = bench.near().got;
  Recorder& far = bench.far().got;
  EXPECT_TRUE(bench.connect());
  controls().fail_requests(near_port, fault);
  for (std::uint32_t number = 0; number < 20; ++number) send_number(bench.near(), number);
  EXPECT_TRUE(bench.poll_until([&] { return near.loss.has_value(); }));
  EXPECT_EQ(near.loss, fault.vendor_error == 9 ? rail::Loss::absent : rail::Loss::broken);
  for (std::size_t i = 0; i < far.frames.size(); ++i) {
    EXPECT_EQ(load<std::uint32_t>(far.frames[i].data()), i) << "a frame came past a gap";
  }
  std::exchange(far.link, nullptr)->close();
  for (int i = 0; i < 1000; ++i) bench.poll(bench.near());
  const std::string why = near.why_lost;
  near.loss.reset();
  EXPECT_TRUE(bench.connect());
  expect_traffic(bench, 50);
  return why;
}

TEST(VerbsFaults, EachStatusLosesTheLinkAndAnotherCanBeMade) {
  for (const ibv_wc_status status :
       {IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_PROT_ERR, IBV_WC_WR_FLUSH_ERR, IBV_WC_REM_ACCESS_ERR,
        IBV_WC_RETRY_EXC_ERR, IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_FATAL_ERR}) {
    SCOPED_TRACE(status);
    const Fault fault{.status = status, .delivered = status % 2 == 0, .after = 5};
    EXPECT_THAT(fail_and_dial_again("infiniband", fault), HasSubstr("vendor error"));
  }
}

TEST(EfaFaults, EachVendorErrorIsExplainedAndAnotherLinkCanBeMade) {
  const std::map<std::uint32_t, const char*> words{{1, "flushed"},
                                                   {2, "internal"},
                                                   {3, "operation"},
                                                   {4, "address handle"},
                                                   {5, "key"},
                                                   {6, "too long"},
                                                   {7, "refused"},
                                                   {8, "reset"},
                                                   {9, "no such queue pair"},
                                                   {11, "too short"},
                                                   {12, "unexpected"},
                                                   {13, "stopped answering"},
                                                   {14, "does not know"},
                                                   {15, "never answered"},
                                                   {18, "differ"},
                                                   {99, "failed"}};
  for (const auto& [error, word] : words) {
    SCOPED_TRACE(error);
    const Fault fault{.vendor_error = error, .delivered = error % 2 == 0, .after = 5};
    EXPECT_THAT(fail_and_dial_again("efa", fault), HasSubstr(word));
  }
}

TEST(EfaFaults, PacketsThatFindTheReceiverNotReadyAreSentAgainAndKeepTheirOrder) {
  Bench bench("efa");
  ASSERT_TRUE(bench.connect());
  controls().fail_requests(near_port, {.vendor_error = 10, .after = 7, .times = 100});
  expect_traffic(bench, 1000);
  EXPECT_EQ(controls().stop_failing(), 100U);
  EXPECT_NE(controls().counters(near_port.device).overtaken, 0U);
  EXPECT_FALSE(bench.near().got.loss);
}

TEST(VerbsFaults, LinksThatComeAndGoWithUnreadPacketsUseUpNoReceiveBuffers) {
  Bench bench("infiniband");
  for (int round = 0; round < 30; ++round) {
    ASSERT_TRUE(bench.connect());
    for (std::uint32_t number = 0; number < 48; ++number) send_number(bench.near(), number);
    ASSERT_TRUE(bench.poll_until(
        [] { return controls().held(near_port.device).unfinished_requests == 0; }, &bench.near()));
    for (End* const end : {&bench.far(), &bench.near()})
      std::exchange(end->got.link, nullptr)->close();
    ASSERT_TRUE(bench.poll_until(
        [] { return controls().held(0).queue_pairs + controls().held(1).queue_pairs == 0; }));
  }
  ASSERT_TRUE(bench.connect());
  expect_traffic(bench, 100);
  EXPECT_EQ(controls().counters(near_port.device).not_ready, 0U);
}

TEST(RailThatJoinsSlowly, AsksToBeWokenAgainAndAgain) {
  Bench bench("roce");
  test::rdma::controls().slow_down_joining(std::chrono::milliseconds(300));
  bench.dial();
  End& near = bench.near();
  for (bench.poll(near); near.got.link == nullptr; bench.poll(near)) {
    const Time now = os::now();
    ASSERT_LT(near.rail->arm(now), now + std::chrono::milliseconds(10));
    bench.poll(near);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST(RailThatJoinsSlowly, KeepsWhatItIsGivenMeanwhile) {
  Bench bench("roce");
  test::rdma::controls().slow_down_joining(std::chrono::milliseconds(50));
  bench.dial();
  ASSERT_TRUE(send_number(bench.far(), 7));
  ASSERT_TRUE(bench.poll_until(
      [&] { return bench.near().got.link != nullptr && !bench.near().got.frames.empty(); }));
  EXPECT_EQ(load<std::uint32_t>(bench.near().got.frames[0].data()), 7U);
  expect_traffic(bench, 100);
}

}  // namespace
}  // namespace polyrail::contract
