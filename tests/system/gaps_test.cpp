// Failures that the application has not seen must not be passed over.
#include <sys/mman.h>

#include "support/inspect.h"
#include "support/path.h"

namespace polyrail::test {
namespace {

PATH_SUITE(Gap, each_rail);

TEST_P(Gap, ThatAPeerMadeByRemovingUsRefusesOurNextSend) {
  // With the second, the peer adds us again before the two have disconnected.
  for (const bool lingers : {false, true}) {
    run(
        [=](Side& side) {
          side.send(1, small, {.level = Level::delivered});
          side.meet();
          EXPECT_EQ(side.outcome(side.endpoint.receive(any_peer, 3, {})), Status::ok);
          EXPECT_EQ(side.endpoint.inject(side.peer, 2, {}), Status::peer_closed);
          side.send(4, small);
        },
        [=](Side& side) {
          side.meet();
          const Buffer bytes(max_inject_bytes);
          // Its last injects wait for credit, which never comes.
          for (int i = 0; lingers && i < 200; ++i)
            ASSERT_EQ(side.endpoint.inject(side.peer, 5, bytes), Status::ok);
          EXPECT_EQ(side.endpoint.remove_peer(side.peer), Status::ok);
          if (!lingers) await("the link to close", [&] { return side.links() == 0; });
          side.peer = side.endpoint.add_peer(side.peer_address);
          side.send(3, 0, {.level = Level::matched});
          side.receive(4, small);
          EXPECT_EQ(side.endpoint.peek(side.peer, 0, {.ignore = 3}).status, Status::not_found);
        });
    config.eager_credit = 64 * kib;
  }
}

TEST_P(Gap, IsToldByPeerInfoButNotByPeerStatus) {
  for (const bool tells : {false, true}) {
    run(
        [=](Side& side) {
          side.send(1, small, {.level = Level::delivered});
          EXPECT_EQ(side.endpoint.peer_status(side.peer), Status::ok);
          side.meet();
          await("the peer to go",
                [&] { return side.endpoint.peer_status(side.peer) == Status::peer_closed; });
          if (tells) std::ignore = side.endpoint.peer_info(side.peer);
          side.peer = side.endpoint.add_peer(side.peer_address);
          EXPECT_EQ(side.endpoint.inject(side.peer, 2, {}),
                    tells ? Status::ok : Status::peer_closed);
          EXPECT_EQ(side.endpoint.peer_status(Peer{.index = 99}), Status::unknown_peer);
        },
        [](Side& side) {
          side.meet();
          EXPECT_EQ(side.endpoint.remove_peer(side.peer), Status::ok);
        });
  }
}

TEST_P(Gap, OfTwoThatHaveRemovedEachOtherShowsAtTheirNextHandshake) {
  run(
      [](Side& side) {
        side.send(1, small, {.level = Level::delivered});
        EXPECT_EQ(side.endpoint.remove_peer(side.peer), Status::ok);
        await("the link to close", [&] { return side.links() == 0; });
        side.meet();
        side.meet();
        side.peer = side.endpoint.add_peer(side.peer_address);
        EXPECT_EQ(side.outcome(side.endpoint.send(side.peer, 2, {})), Status::peer_closed);
        side.send(3, 0, {.level = Level::matched});
      },
      [](Side& side) {
        const CapturedLog log;
        side.meet();
        EXPECT_EQ(side.failure(), Status::peer_closed);
        EXPECT_EQ(side.endpoint.remove_peer(side.peer), Status::ok);
        EXPECT_EQ(log.lines_with("dropped 1 of its messages"), 1U);
        side.meet();
        EXPECT_EQ(side.finish(side.endpoint.receive(any_peer, 0, {}, {.ignore = 3})).tag, 3U);
      });
}

TEST_P(Gap, IsNoneIfThePeerHadReceivedEverything) {
  run(
      [](Side& side) {
        side.send(1, small);
        EXPECT_EQ(side.outcome(side.endpoint.receive(any_peer, 2, {})), Status::ok);
        side.send(3, small);
      },
      [](Side& side) {
        side.receive(1, small);
        EXPECT_EQ(side.endpoint.remove_peer(side.peer), Status::ok);
        await("the link to close", [&] { return side.links() == 0; });
        side.peer = side.endpoint.add_peer(side.peer_address);
        side.send(2, 0);
        side.receive(3, small);
      });
}

PATH_SUITE(FailedWrite, each_rail);

// No region has this id, which only the peer can say.
Request write_nowhere(Side& side) {
  static const Buffer bytes(small);
  return side.endpoint.write(bytes, side.endpoint.import(side.peer, 404), 0, {.silent = true});
}

void await_failures(const Side& side, std::uint64_t count) {
  await("the write to fail", [&] {
    const Statistics statistics = side.endpoint.statistics();
    return !statistics.peers.empty() && statistics.peers[0].failures >= count;
  });
}

TEST_P(FailedWrite, FailsTheNotificationsThatWerePostedBeforeItWasSeen) {
  run(
      [](Side& side) {
        Endpoint& endpoint = side.endpoint;
        const Request write = write_nowhere(side);
        const Request early = endpoint.notify(side.peer, 1);
        await_failures(side, 2);
        const Request late = endpoint.notify(side.peer, 2);
        EXPECT_EQ(side.outcome(write), Status::unknown_region);
        EXPECT_EQ(side.outcome(endpoint.notify(side.peer, 3)), Status::ok);
        EXPECT_EQ(side.outcome(early), Status::unknown_region);
        EXPECT_EQ(side.outcome(late), Status::unknown_region);

        ASSERT_TRUE(write_nowhere(side));
        EXPECT_EQ(side.outcome(endpoint.flush(side.peer)), Status::unknown_region);
        EXPECT_EQ(side.outcome(endpoint.notify(side.peer, 4)), Status::ok) << "a flush has told";
      },
      [](Side& side) {
        EXPECT_EQ(side.next().data, 3U);
        EXPECT_EQ(side.next().data, 4U);
      });
}

TEST_P(FailedWrite, IsReportedByAFlushThoughThePeerWasRemovedAndAddedAgain) {
  run(
      [](Side& side) {
        ASSERT_TRUE(write_nowhere(side));
        await_failures(side, 1);
        EXPECT_EQ(side.endpoint.remove_peer(side.peer), Status::ok);
        await("the link to close", [&] { return side.links() == 0; });
        side.peer = side.endpoint.add_peer(side.peer_address);
        EXPECT_EQ(side.outcome(side.endpoint.flush(side.peer)), Status::unknown_region);
        EXPECT_EQ(side.outcome(side.endpoint.flush(side.peer)), Status::ok);
      },
      [](Side&) {});
}

TEST_P(FailedWrite, FailsAFencedNotificationToo) {
  on_path([&] {
    const Context context(config);
    Endpoint target(context);
    Endpoint initiator(context);
    Buffer memory(small);
    const Region region = context.expose(memory, Access::write);
    const Remote remote = initiator.import(initiator.add_peer(target.address()), region.key());
    const Buffer bytes = pattern(small, 1);
    ASSERT_TRUE(initiator.write(bytes, remote, 1, {.silent = true}));
    const auto commit = [&] {
      const Request write = initiator.write(bytes, remote, 0, {.notify = 1, .fence = true});
      return initiator.wait(write, patience).status;
    };
    EXPECT_EQ(commit(), Status::out_of_bounds);
    EXPECT_EQ(commit(), Status::ok);
  });
}

// Memory of which a part can be neither read nor written.
class Holed {
 public:
  explicit Holed(std::size_t hole_at)
      : start_(mmap(nullptr, large, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    checked(mprotect(bytes().data() + hole_at, 1, PROT_NONE), "mprotect");
  }
  ~Holed() { munmap(start_, large); }
  Holed(const Holed&) = delete;
  Holed& operator=(const Holed&) = delete;

  [[nodiscard]] Bytes bytes() const { return {static_cast<std::byte*>(start_), large}; }

 private:
  void* start_;
};

constexpr std::array holes{std::size_t{0}, mib + (64 * kib), 2 * mib};

PATH_SUITE(BadBuffer, std::array{Path::tcp4});

TEST_P(BadBuffer, EndsItsOwnSendOrReceiveAndNoOther) {
  run(
      [](Side& side) {
        const Buffer good(large);
        for (const std::size_t hole : holes) {
          const Holed bad(hole);
          EXPECT_EQ(side.outcome(side.endpoint.send(side.peer, 1, bad.bytes())),
                    Status::bad_address);
          EXPECT_EQ(side.outcome(side.endpoint.send(side.peer, 2, good)), Status::withdrawn);
          side.send(3, large);
        }
      },
      [](Side& side) {
        Buffer good(large);
        for (const std::size_t hole : holes) {
          const Holed bad(hole);
          EXPECT_EQ(side.outcome(side.endpoint.receive(side.peer, 1, good)), Status::withdrawn);
          EXPECT_EQ(side.outcome(side.endpoint.receive(side.peer, 2, bad.bytes())),
                    Status::bad_address);
          side.receive(3, large);
        }
      });
}

TEST_P(BadBuffer, EndsAReceiveWhoseMessageHasComeUnasked) {
  constexpr std::size_t medium = 50'001;
  run(
      [](Side& side) {
        const Buffer good(medium);
        for (int i = 0; i < 5; ++i) {
          side.send(1, medium);
          side.receive(1, 0);
          const Request send = side.endpoint.send(side.peer, 2, good);
          side.send(3, 0);
          EXPECT_EQ(side.outcome(send), Status::withdrawn);
        }
      },
      [](Side& side) {
        const Holed bad(16 * kib);
        for (int i = 0; i < 5; ++i) {
          side.receive(1, medium);
          side.send(1, 0);
          side.receive(3, 0);
          EXPECT_EQ(side.outcome(side.endpoint.receive(side.peer, 2, bad.bytes())),
                    Status::bad_address);
        }
      });
}

TEST_P(BadBuffer, EndsAReadOrWriteOnWhicheverSideItLies) {
  on_path([&] {
    const Context context(config);
    Endpoint target(context);
    Endpoint initiator(context);
    const Peer peer = initiator.add_peer(target.address());
    const Holed bad(holes[1]);
    Buffer good(large);
    const std::array regions{context.expose(bad.bytes(), Access::read_write),
                             context.expose(good, Access::read_write)};
    for (const bool far : {true, false}) {
      const Remote remote = initiator.import(peer, regions.at(far ? 0 : 1).key());
      const Bytes local = far ? Bytes(good) : bad.bytes();
      EXPECT_EQ(initiator.wait(initiator.write(local, remote, 0), patience).status,
                Status::bad_address);
      EXPECT_EQ(initiator.wait(initiator.read(local, remote, 0), patience).status,
                Status::bad_address);
    }
    EXPECT_EQ(initiator.peer_info(peer).status, Status::ok);
  });
}

}  // namespace
}  // namespace polyrail::test
