// Links that fail and return under traffic, and peers that only seem to fail, or really do.
#include <gmock/gmock.h>

#include <tuple>

#include "support/inspect.h"
#include "system/links/mix.h"
#include "system/links/wires.h"

namespace polyrail::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;

// Longer than silence takes to make a link suspect, and then to close it.
constexpr auto long_silence = 1500ms;

void await_rejoin(Mix& mix, Side& side, int number) {
  mix.run_until("the link to return", [&] { return healthy(side, number); });
  const RailTraffic before = side.traffic(rail(number));
  mix.run_until("traffic both ways on the link that returned", [&] {
    const RailTraffic now = side.traffic(rail(number));
    return now.bytes_sent > before.bytes_sent + a_share &&
           now.bytes_received > before.bytes_received + a_share;
  });
}

void under_traffic(int count, const std::function<void(Mix&, Side&, const TwoHosts&)>& script) {
  over_wires(
      count,
      [&](HostSide& side, const TwoHosts& hosts) {
        Mix mix(side);
        mix.advance();
        script(mix, side, hosts);
        mix.advance();
        mix.finish();
        await_links(side, count);
      },
      [&](HostSide& side) {
        Mix::follow(side);
        await_links(side, count);
      });
}

class OneOfTwoLinks : public testing::TestWithParam<std::tuple<Cut, int>> {};

// Under a sanitizer, the wires take turns.
std::vector<std::tuple<Cut, int>> cuts_and_wires() {
  std::vector<std::tuple<Cut, int>> cases;
  for (const Cut how : every_cut) {
    for (const int number : {0, 1}) {
      if (!sanitized || number == static_cast<int>(how) % 2) cases.emplace_back(how, number);
    }
  }
  return cases;
}

INSTANTIATE_TEST_SUITE_P(, OneOfTwoLinks, testing::ValuesIn(cuts_and_wires()),
                         [](const auto& test) {
                           return testing::PrintToString(std::get<Cut>(test.param)) + "_" +
                                  wire(std::get<int>(test.param));
                         });

TEST_P(OneOfTwoLinks, FailsWithoutLossAndRejoins) {
  under_traffic(2, [](Mix& mix, Side& side, const TwoHosts& hosts) {
    const Cut how = std::get<Cut>(GetParam());
    const int number = std::get<int>(GetParam());
    mix.during([&] { cut(hosts, number, how); });
    mix.run_until("the cut to be noticed", [&] {
      const RailTraffic traffic = side.traffic(rail(number));
      return traffic.lost_links + traffic.suspect_links != 0;
    });
    mix.advance();
    EXPECT_EQ(side.traffic(rail(1 - number)).lost_links, 0U);
    mix.during([&] { mend(hosts, number, how); });
    await_rejoin(mix, side, number);
  });
}

TEST(Failover, ALinkThatStaysSilentIsClosedAndLaterDialledAgain) {
  under_traffic(2, [](Mix& mix, Side& side, const TwoHosts& hosts) {
    mix.during([&] { cut(hosts, 0, Cut::drop_both); });
    mix.run_until("the link to be closed", [&] { return side.traffic(rail(0)).links == 0; });
    mix.advance();
    mix.during([&] { mend(hosts, 0, Cut::drop_both); });
    await_rejoin(mix, side, 0);
  });
}

TEST(Failover, ALinkThatHasJustReturnedCanCarryEverything) {
  under_traffic(2, [](Mix& mix, Side& side, const TwoHosts& hosts) {
    for (const int number : {0, 1, 0}) {
      mix.during([&] { cut(hosts, number, Cut::own_down); });
      mix.advance();
      mix.during([&] { mend(hosts, number, Cut::own_down); });
      await_rejoin(mix, side, number);
    }
  });
}

class AllLinks : public testing::TestWithParam<Cut> {};

INSTANTIATE_TEST_SUITE_P(, AllLinks,
                         testing::Values(Cut::own_down, Cut::far_down, Cut::drop_both, Cut::reset),
                         testing::PrintToStringParamName());

TEST_P(AllLinks, DownForLessThanTheTimeoutLoseNothing) {
  under_traffic(2, [](Mix& mix, Side& side, const TwoHosts& hosts) {
    mix.during([&] {
      for (const int number : {0, 1}) cut(hosts, number, GetParam());
    });
    mix.run_for(GetParam() == Cut::drop_both ? long_silence : 200ms);
    if (GetParam() == Cut::drop_both) {
      EXPECT_GE(side.links(), 1U) << "silence closed the last link";
    }
    // One link must do, and it need not be the one that failed last.
    for (const int number : {0, 1}) {
      mix.during([&] { mend(hosts, number, GetParam()); });
      mix.advance();
      await_rejoin(mix, side, number);
    }
  });
}

// The timeout is short, so taking the receiver for silent would fail the peer too.
void with_full_sockets(const Script& stall, const Script& release, const Script& far_wait) {
  static constexpr std::size_t size = 2 * several_chunks;
  // Past the eager credit, so that the last send has to wait.
  static constexpr std::size_t messages = 300;
  const Config config{.peer_timeout = 1s};
  const auto sender = [&](Side& side) {
    const Buffer buffer = pattern(size, 1);
    dial(side);
    await_links(side, 2);
    const Remote remote = side.endpoint.import(side.peer, side.line.get_bytes());
    ASSERT_EQ(side.outcome(side.endpoint.write({buffer.data(), small}, remote, 0)), Status::ok);
    stall(side);
    std::vector<Request> requests{side.endpoint.write(buffer, remote, 0)};
    const Buffer message = pattern(16 * kib, 2);
    for (std::size_t i = 0; i < messages; ++i)
      requests.push_back(side.endpoint.send(side.peer, 2, message));
    EXPECT_TRUE(side.pending(requests.back(), long_silence));
    release(side);
    for (const Request request : requests) ASSERT_EQ(side.outcome(request), Status::ok);
    side.meet();
    EXPECT_THAT(failure_events(side), IsEmpty());
  };
  const auto receiver = [&](HostSide& side) {
    Buffer memory(size);
    Region region = side.context.expose(memory, Access::write);
    answer(side);
    await_links(side, 2);
    side.line.put_bytes(region.key());
    far_wait(side);
    side.receive_all(2, 16 * kib, messages);
    side.meet();
    ASSERT_EQ(region.revoke(patience), Status::ok);
    EXPECT_TRUE(holds(memory, 1));
    EXPECT_THAT(failure_events(side), IsEmpty());
  };
  on_two_hosts([&](const TwoHosts& hosts) {
    lay_wires(hosts, 2);
    hosts.converse({.config = config, .script = sender}, {.config = config, .script = receiver});
  });
}

TEST(AReceiver, ThatIsStoppedHasNoFailedLink) {
  with_full_sockets([](Side& side) { side.other->stop(); },
                    [](Side& side) { side.other->resume(); }, [](Side&) {});
}

TEST(AReceiver, ThatTakesNoMessagesHasNoFailedLink) {
  with_full_sockets([](Side&) {}, &Side::meet, &Side::meet);
}

TEST(APeer, OutOfReachPastTheTimeoutFailsWithEachLinksFate) {
  static constexpr auto timeout = 500ms;
  on_two_hosts([](const TwoHosts& hosts) {
    lay_wires(hosts, 2);
    const auto near = [&](Side& side) {
      const Buffer buffer = pattern(large, 1);
      dial(side);
      await_links(side, 2);
      const Request receive = side.endpoint.receive(side.peer, 1, {});
      cut(hosts, 0, Cut::own_down);
      const auto start = Clock::now();
      cut(hosts, 1, Cut::drop_both);
      EXPECT_EQ(side.outcome(side.endpoint.send(side.peer, 1, buffer)), Status::peer_unreachable);
      EXPECT_GE(Clock::now() - start, timeout);
      EXPECT_EQ(side.outcome(receive), Status::peer_unreachable);
      const std::string detail = side.endpoint.peer_info(side.peer).detail;
      EXPECT_THAT(detail, HasSubstr("peer " + std::to_string(side.peer.index)));
      for (const int number : {0, 1}) {
        const std::string link = rail(number) + " to " + far_address(number) + ": ";
        EXPECT_THAT(detail, HasSubstr(link));
        EXPECT_EQ(detail.find(link), detail.rfind(link)) << "is named twice in: " << detail;
      }
      const std::vector<Event> events = failure_events(side);
      ASSERT_FALSE(events.empty());
      EXPECT_EQ(events.back().kind, EventKind::peer_down);
      EXPECT_EQ(events.back().status, Status::peer_unreachable);
      EXPECT_EQ(side.links(), 0U);
    };
    hosts.converse({.config = {.peer_timeout = timeout}, .script = near},
                   {.config = {.peer_timeout = timeout}, .script = answer});
  });
}

TEST(APeer, ThatIsKilledIsDeadOnAllItsLinks) {
  over_wires(
      8,
      [](Side& side, const TwoHosts&) {
        const Buffer buffer = pattern(large, 1);
        const Request receive = side.endpoint.receive(side.peer, 1, {});
        const Request send = side.endpoint.send(side.peer, 1, buffer);
        side.other->kill();
        EXPECT_EQ(side.outcome(receive), Status::peer_dead);
        EXPECT_EQ(side.outcome(send), Status::peer_dead);
        await_links(side, 0);
        const std::vector<Event> events = failure_events(side);
        ASSERT_FALSE(events.empty());
        EXPECT_EQ(events.back().kind, EventKind::peer_down);
        EXPECT_EQ(events.back().status, Status::peer_dead);
        EXPECT_EQ(std::ranges::count(events, EventKind::peer_down, &Event::kind), 1);
      },
      &Side::meet);
}

// Every new handshake gets through, as it does where the two ends differ in their MTU.
TEST(APeer, BehindPathsThatDropOnlyLargePacketsIsOutOfReach) {
  static constexpr auto timeout = 1500ms;  // longer than it takes to replace a silent link
  for (const int count : {1, 2}) {
    on_two_hosts([&](const TwoHosts& hosts) {
      lay_wires(hosts, count);
      const auto near = [&](Side& side) {
        const Buffer buffer = pattern(16 * kib, 1);
        dial(side);
        await_links(side, count);
        hosts.far.nft(
            "table inet large { chain input { type filter hook input priority 0; "
            "meta length > 600 drop; }; }");
        EXPECT_EQ(
            side.outcome(side.endpoint.send(side.peer, 1, buffer, {.level = Level::delivered})),
            Status::peer_unreachable);
      };
      hosts.converse({.config = {.peer_timeout = timeout}, .script = near},
                     {.config = patient, .script = answer});
    });
  }
}

TEST(APeer, ThatIsKilledIsDeadThoughOneWireIsCut) {
  for (const Cut how : {Cut::own_down, Cut::drop_both}) {
    over_wires(
        2,
        [&](Side& side, const TwoHosts& hosts) {
          const Request receive = side.endpoint.receive(side.peer, 1, {});
          cut(hosts, 1, how);
          side.other->kill();
          EXPECT_EQ(side.outcome(receive), Status::peer_dead);
        },
        &Side::meet);
  }
}

TEST(APeer, ThatClosesLosesNoLinkOnTheWay) {
  const CapturedLog log;
  over_wires(
      8,
      [](Side& side, const TwoHosts&) {
        side.receive(1, large);
        EXPECT_EQ(side.outcome(side.endpoint.receive(side.peer, 2, {})), Status::peer_closed);
        await_links(side, 0);
        EXPECT_THAT(failure_events(side),
                    ElementsAre(AllOf(Field(&Event::kind, EventKind::peer_down),
                                      Field(&Event::status, Status::peer_closed))));
        for (const RailTraffic& each : side.endpoint.traffic()) EXPECT_EQ(each.lost_links, 0U);
      },
      [](Side& side) {
        side.send(1, large);
        EXPECT_EQ(side.endpoint.close(patience).status, Status::ok);
      });
  EXPECT_EQ(log.lines_with("warn"), 0U);
}

TEST(APeer, ThatRestartsCanBeAddedAgainWithAllItsLinks) {
  on_two_hosts([](const TwoHosts& hosts) {
    lay_wires(hosts, 3);
    const auto life = [&](Line& line) {
      hosts.far.enter();
      line.meet();
      Side side(patient, line);
      answer(side);
      side.receive(1, large);
      line.hang_up();
    };
    const auto use = [](Side& side) {
      dial(side);
      await_links(side, 3);
      side.send(1, large, {.level = Level::matched});
    };
    Child first(life);
    Child second(life);
    first.line().meet();
    Side before(patient, first.line());
    use(before);
    first.kill();
    EXPECT_EQ(before.failure(), Status::peer_dead);

    second.line().meet();
    Side after = before.beside(second.line());
    EXPECT_NE(after.peer, before.peer);
    use(after);
    EXPECT_EQ(before.endpoint.peer_info(before.peer).status, Status::peer_dead);
    after.line.hang_up();
  });
}

}  // namespace
}  // namespace polyrail::test
