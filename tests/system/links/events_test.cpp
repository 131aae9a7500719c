// What the application is told of its links: events, statistics and the log.
#include <gmock/gmock.h>

#include <algorithm>

#include "support/inspect.h"
#include "system/links/mix.h"
#include "system/links/wires.h"

namespace polyrail::test {
namespace {

using testing::AnyOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using enum EventKind;

// All of an endpoint's events so far.
class History {
 public:
  explicit History(Side& side) : side_(side) {}

  const std::vector<Event>& all() {
    std::ranges::move(side_.endpoint.events(), std::back_inserter(events_));
    return events_;
  }

  // Of the rail; with no name, of the peer.
  std::vector<EventKind> kinds(const std::string& name = {}) {
    std::vector<EventKind> found;
    for (const Event& event : all()) {
      if (event.rail == name) found.push_back(event.kind);
    }
    return found;
  }

  bool ends_with(const std::string& name, EventKind kind) {
    const std::vector<EventKind> found = kinds(name);
    return !found.empty() && found.back() == kind;
  }

 private:
  Side& side_;
  std::vector<Event> events_;
};

TEST(Events, TellBothSidesOfAPeerAndItsLinksInOrder) {
  const auto start = Clock::now();
  const auto watch = [&](Side& side, const std::function<void()>& mend_link) {
    History history(side);
    ASSERT_THAT(history.kinds(), ElementsAre(peer_up));
    EXPECT_TRUE(history.ends_with(rail(0), link_up));
    EXPECT_TRUE(history.ends_with(rail(1), link_up));
    EXPECT_THAT(side.endpoint.events(), IsEmpty()) << "though they were taken";
    const std::size_t at_first = history.all().size();
    side.meet();
    mend_link();
    await("the link to return", [&] { return healthy(side, 1); });

    const std::vector<Event> events = history.all();
    std::vector<EventKind> outage;
    for (const Event& event : std::span(events).subspan(at_first)) {
      outage.push_back(event.kind);
      EXPECT_EQ(event.rail, rail(1));
      EXPECT_NE(event.detail, "");
    }
    EXPECT_THAT(outage, AnyOf(ElementsAre(link_down, link_up),
                              ElementsAre(link_suspect, link_down, link_up)));
    EXPECT_TRUE(std::ranges::is_sorted(events, {}, &Event::time));
    EXPECT_GE(events.front().time, start);
    EXPECT_LE(events.back().time, Clock::now());
    for (const Event& event : events) {
      EXPECT_EQ(event.peer, side.peer);
      EXPECT_EQ(event.missed, 0U);
    }
  };
  over_wires(
      2,
      [&](Side& side, const TwoHosts& hosts) {
        watch(side, [&] {
          cut(hosts, 1, Cut::own_down);
          await("the link to go", [&] { return side.links() == 1; });
          side.meet();
          mend(hosts, 1, Cut::own_down);
        });
      },
      [&](Side& side) {
        watch(side, [&] {
          await("the link to go", [&] { return side.links() == 1; });
          side.meet();
        });
      });
}

TEST(Events, ShowASilentLinkAsSuspectBeforeItIsClosed) {
  over_wires(
      2,
      [](HostSide& side, const TwoHosts& hosts) {
        std::ignore = side.endpoint.events();
        History history(side);
        Mix mix(side);
        mix.during([&] { cut(hosts, 1, Cut::drop_both); });
        const std::uint64_t sent_before = side.traffic(rail(1)).bytes_sent;
        mix.run_until("a suspect link", [&] {
          const Statistics statistics = side.endpoint.statistics();
          return side.traffic(rail(1)).suspect_links == 1 &&
                 std::ranges::any_of(statistics.peers.at(0).links, [](const LinkInfo& link) {
                   return link.rail == rail(1) && link.suspect;
                 });
        });
        mix.run_until("its closing", [&] { return history.ends_with(rail(1), link_down); });
        EXPECT_THAT(history.kinds(rail(1)), ElementsAre(link_suspect, link_down));
        EXPECT_THAT(history.kinds(), IsEmpty());
        const RailTraffic silent = side.traffic(rail(1));
        EXPECT_EQ(silent.links, 0U);
        EXPECT_EQ(silent.suspect_links, 0U);
        EXPECT_EQ(silent.lost_links, 1U);
        // A link that was judged slow may have had no work.
        EXPECT_TRUE(side.traffic(rail(0)).bytes_repeated != 0 || silent.bytes_sent == sent_before);
        mix.finish();
      },
      Mix::follow);
}

TEST(Events, WakeAWaitOnlyIfTheyAreAnnounced) {
  on_two_hosts([](const TwoHosts& hosts) {
    lay_wires(hosts, 2);
    const auto near = [&](Side& side) {
      dial(side);
      await_links(side, 2);
      EXPECT_EQ(side.next().operation, Operation::event);
      while (!side.idle()) continue;
      EXPECT_FALSE(side.endpoint.events().empty());
      side.meet();
      EXPECT_EQ(side.next().operation, Operation::event);
      const std::vector<Event> events = side.endpoint.events();
      ASSERT_FALSE(events.empty());
      EXPECT_THAT(events.front().kind, AnyOf(link_suspect, link_down));
      EXPECT_EQ(events.front().rail, rail(0));
    };
    const auto far = [&](Side& side) {
      answer(side);
      await_links(side, 2);
      side.meet();
      std::this_thread::sleep_for(a_while);  // until the other side sleeps
      cut(hosts, 0, Cut::far_down);
      await("the link to go", [&] { return side.links() == 1; });
      EXPECT_TRUE(side.idle());
    };
    hosts.converse({.config = patient, .options = {.announce_events = true}, .script = near},
                   {.config = patient, .script = far});
  });
}

TEST(Events, BeyondTheLatest1024AreCountedAsMissed) {
  static constexpr std::size_t visitors = 350;
  static constexpr std::size_t events_each = 3;  // peer_up, link_up and peer_down
  const auto host = [](Side& side) {
    for (std::size_t i = 0; i < visitors; ++i) answer(side);
    side.meet();
    await("all to leave", [&] { return side.endpoint.statistics().peers.empty(); });
    const std::vector<Event> events = side.endpoint.events();
    ASSERT_EQ(events.size(), 1024U);
    EXPECT_EQ(events.front().missed, (visitors * events_each) - events.size());
    EXPECT_EQ(std::ranges::count(events, 0U, &Event::missed), 1023);
    EXPECT_EQ(events.back().kind, peer_down);
  };
  const auto visit = [](HostSide& side) {
    for (std::size_t i = 0; i < visitors; ++i) {
      Endpoint visitor(side.context);
      const Request request = visitor.send(visitor.add_peer(side.peer_address), first_contact, {},
                                           {.level = Level::matched});
      ASSERT_EQ(visitor.wait(request, patience).status, Status::ok);
    }
    side.meet();
  };
  on_two_hosts([&](const TwoHosts& hosts) {
    lay_wires(hosts, 1);
    const Config config{.rails = "tcp"};
    hosts.converse({.config = config, .script = host}, {.config = config, .script = visit});
  });
}

TEST(LinkStatistics, ListEachLinkAndCountEachByteOnce) {
  static constexpr std::size_t size = several_chunks;
  const auto check = [](Side& side, std::string (*far_end)(int), std::uint64_t sent) {
    const Statistics statistics = side.endpoint.statistics();
    ASSERT_EQ(statistics.peers.size(), 1U);
    const PeerTraffic& peer = statistics.peers.front();
    EXPECT_EQ(peer.bytes_sent, sent);
    EXPECT_EQ(peer.bytes_received, size - sent);
    ASSERT_EQ(peer.links.size(), 3U);
    std::uint64_t on_rails = 0;
    for (int i = 0; i < 3; ++i) {
      on_rails += side.traffic(rail(i)).bytes_sent + side.traffic(rail(i)).bytes_received;
      const auto link = std::ranges::find(peer.links, rail(i), &LinkInfo::rail);
      ASSERT_NE(link, peer.links.end());
      EXPECT_THAT(link->far_end, HasSubstr(far_end(i)));
      EXPECT_FALSE(link->suspect);
      EXPECT_GT(link->round_trip, 0ns);
    }
    EXPECT_EQ(on_rails, size);
  };
  over_wires(
      3,
      [&](Side& side, const TwoHosts&) {
        side.send(1, size);
        check(side, far_address, size);
      },
      [&](Side& side) {
        side.receive(1, size);
        check(side, near_address, 0);
      });
}

// Loses wire 1 and gets it back, with only the near host's log on.
void log_of_an_outage(LogLevel level, const std::function<void(const CapturedLog&)>& check) {
  on_two_hosts([&](const TwoHosts& hosts) {
    lay_wires(hosts, 2);
    const auto near = [&](Side& side) {
      dial(side);
      await_links(side, 2);
      const CapturedLog log;
      cut(hosts, 1, Cut::own_down);
      await("the link to go", [&] { return side.links() == 1; });
      mend(hosts, 1, Cut::own_down);
      await_links(side, 2);
      check(log);
    };
    hosts.converse({.config = {.log = level}, .script = near},
                   {.config = {.log = LogLevel::off}, .script = answer});
  });
}

TEST(LinkLog, WarnsOnceOfALinkThatOthersReplace) {
  log_of_an_outage(LogLevel::warn, [](const CapturedLog& log) {
    EXPECT_EQ(log.lines_with("polyrail"), 1U);
    EXPECT_THAT(log.text(), testing::ContainsRegex("warn: .*" + rail(1)));
  });
}

TEST(LinkLog, TellsOfTheReturnAtTheLevelInfo) {
  log_of_an_outage(LogLevel::info, [](const CapturedLog& log) {
    EXPECT_THAT(log.text(), testing::ContainsRegex("warn: .*" + rail(1) + ".*info: .*" + rail(1)));
  });
}

}  // namespace
}  // namespace polyrail::test
