// Short operations on a region that has been used before. On mapped memory these run within their
// call, by what the import remembers of the last one, and have to end as they do on any route.
#include <thread>

#include "system/one_sided/party.h"

namespace polyrail::test {
namespace {

WAY_SUITE(Short, remote_routes());

constexpr std::array<std::uint64_t, 1> one{1};

Atomic add_one(Bytes previous = {}) {
  return {.operands = std::as_bytes(std::span(one)), .previous = previous};
}

TEST_P(Short, OperationsKeepToTheirRightsAfterOthersHaveSucceeded) {
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target readable = owner.expose(64, Access::read);
    const Target blind = owner.expose(64, Access::atomic, {.blind_atomics = true});
    const Bytes word = me.buffer(8);
    for (int round = 0; round < 3; ++round) {
      EXPECT_EQ(me.outcome(endpoint.read(word, readable.remote, 0)), Status::ok);
      EXPECT_EQ(me.outcome(endpoint.atomic(readable.remote, 0, add_one())), Status::access_denied);
      EXPECT_EQ(me.outcome(endpoint.write(me.buffer(8, 1), readable.remote, 0)),
                Status::access_denied);
      EXPECT_EQ(me.outcome(endpoint.atomic(blind.remote, 0, add_one())), Status::ok);
      EXPECT_EQ(me.outcome(endpoint.atomic(blind.remote, 0, add_one(word))), Status::access_denied);
      EXPECT_EQ(me.outcome(endpoint.read(word, blind.remote, 0)), Status::access_denied);
    }
    EXPECT_TRUE(owner.blank(readable.bytes));
  });
}

TEST_P(Short, OperationsKeepWithinTheRegionAndItsAlignment) {
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose_and_use(60);
    const Bytes word = me.buffer(8, 1);
    EXPECT_EQ(me.outcome(endpoint.read(me.buffer(8), target.remote, 52)), Status::ok);
    for (const std::uint64_t at : {std::uint64_t{53}, std::uint64_t{60}, UINT64_MAX - 3}) {
      EXPECT_EQ(me.outcome(endpoint.write(word, target.remote, at)), Status::out_of_bounds) << at;
      EXPECT_EQ(me.outcome(endpoint.read(word, target.remote, at)), Status::out_of_bounds) << at;
    }
    EXPECT_EQ(me.outcome(endpoint.atomic(target.remote, 56, add_one())), Status::out_of_bounds);
    EXPECT_EQ(me.outcome(endpoint.atomic(target.remote, 4, add_one())), Status::misaligned);
    EXPECT_TRUE(owner.blank(target.bytes));
  });
}

// Requests of one length share their records in turn, also after one has failed or was cancelled.
TEST_P(Short, OperationsInBurstsEachKeepTheirOwnBufferAndOutcome) {
  run([](Party& me, Other& owner) {
    constexpr std::size_t burst = 200;
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose_and_use(8 * (burst + 1));
    const Bytes back = me.buffer(8 * burst);
    std::vector<std::uint64_t> previous(burst);
    const Bytes counts = std::as_writable_bytes(std::span(previous));
    const TransferOptions silent{.silent = true};
    for (std::uint64_t round = 0; round < 3; ++round) {
      const Bytes source = me.buffer(8 * burst, round + 1);
      for (std::size_t at = 0; at < source.size(); at += 8) {
        ASSERT_TRUE(endpoint.write(source.subspan(at, 8), target.remote, at, silent));
        ASSERT_TRUE(
            endpoint.atomic(target.remote, 8 * burst, add_one(counts.subspan(at, 8)), silent));
      }
      EXPECT_EQ(me.outcome(endpoint.flush(me.peer)), Status::ok);
      for (std::size_t at = 0; at < back.size(); at += 8)
        ASSERT_TRUE(endpoint.read(back.subspan(at, 8), target.remote, at, silent));
      EXPECT_EQ(me.outcome(endpoint.flush(me.peer)), Status::ok);
      EXPECT_TRUE(holds(back, round + 1));
      for (std::size_t index = 0; index < burst; ++index)
        ASSERT_EQ(previous[index], (round * burst) + index);

      EXPECT_EQ(me.outcome(endpoint.read(back.first(8), target.remote, mib)),
                Status::out_of_bounds);
      EXPECT_EQ(me.outcome(endpoint.flush(me.peer)), Status::out_of_bounds);
      const Request read = endpoint.read(back.first(8), target.remote, 0);
      const Status wanted = endpoint.cancel(read) == Status::ok ? Status::cancelled : Status::ok;
      EXPECT_EQ(me.outcome(read), wanted);
      EXPECT_EQ(me.outcome(endpoint.flush(me.peer)), wanted);
    }
  });
}

TEST_P(Short, WritesThatFindNoRoomGoOnOnceTheirTargetDoes) {
  run([](Party& me, Other& owner) {
    constexpr std::size_t piece = 8 * kib;
    const Target target = owner.expose_and_use(64 * piece);
    const Bytes source = me.buffer(64 * piece, 1);
    owner.process->stop();
    for (std::size_t at = 0; at < source.size(); at += piece)
      ASSERT_TRUE(
          me.endpoint.write(source.subspan(at, piece), target.remote, at, {.silent = true}));
    const Request flush = me.endpoint.flush(me.peer);
    const std::jthread waker([&] {
      std::this_thread::sleep_for(a_while);
      owner.process->resume();
    });
    EXPECT_EQ(me.outcome(flush), Status::ok);
    EXPECT_TRUE(owner.holds(target.bytes, 1));
  });
}

TEST_P(Short, WritesFindEachBufferOfARegionInTurn) {
  run([](Party& me, Other& owner) {
    const Target target = owner.import(owner([](Party& party) {
      const std::array buffers{party.buffer(64), party.buffer(24), party.buffer(40)};
      return party.expose(buffers);
    }));
    const Bytes source = me.buffer(128, 1);
    // The second and the last of these cross from one buffer into the next.
    for (const std::size_t at : {96, 56, 0, 112, 32, 72, 16, 48, 64, 80}) {
      EXPECT_EQ(me.outcome(me.endpoint.write(source.subspan(at, 16), target.remote, at)),
                Status::ok);
    }
    const Bytes back = me.buffer(128);
    EXPECT_EQ(me.outcome(me.endpoint.read(back, target.remote, 0)), Status::ok);
    EXPECT_TRUE(holds(back, 1));
  });
}

TEST_P(Short, OperationsAreCountedOnBothSidesAndStopWithTheRevocation) {
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose_and_use(64, {.counted = true});
    const Bytes word = me.buffer(8);
    Counter counter;
    const TransferOptions silent{.counter = &counter, .silent = true};
    for (int round = 0; round < 3; ++round) {
      EXPECT_TRUE(endpoint.write(me.buffer(8), target.remote, 8, silent));
      EXPECT_TRUE(endpoint.atomic(target.remote, 0, add_one(), silent));
      EXPECT_EQ(me.outcome(endpoint.read(word, target.remote, 16, {.fence = true})), Status::ok);
    }
    EXPECT_TRUE(me.idle());
    const RegionCounts counts = owner([=](Party&) { return target.region->counts(); });
    EXPECT_EQ(std::tuple(counts.writes, counts.reads, counts.atomics), std::tuple(3U, 4U, 3U));
    const PeerTraffic traffic = me.peer_traffic();
    EXPECT_EQ(std::tuple(traffic.writes, traffic.reads, traffic.atomics), std::tuple(3U, 4U, 3U));

    owner.revoke(target);
    owner.fill(target.bytes, 2);
    EXPECT_EQ(me.outcome(endpoint.write(word, target.remote, 8, silent)), Status::revoked);
    EXPECT_EQ(me.outcome(endpoint.atomic(target.remote, 0, add_one(), silent)), Status::revoked);
    EXPECT_EQ(me.outcome(endpoint.read(word, target.remote, 0)), Status::revoked);
    EXPECT_EQ(std::pair(counter.succeeded.load(), counter.failed.load()), std::pair(6UL, 2UL));
    EXPECT_TRUE(owner.holds(target.bytes, 2));
  });
}

TEST_P(Short, OperationsThatAreSilentAtOnceHaveACompletionOnlyIfTheyHaveAnId) {
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose_and_use(64);
    const bool is_mapped = endpoint.pointer(target.remote, 0) != nullptr;
    const TransferOptions options{.silent_at_once = true};
    const auto expect_success = [&](Request request) {
      EXPECT_TRUE(!is_mapped || request.id == 0);
      EXPECT_EQ(request.id == 0 ? request.status : me.outcome(request), Status::ok);
      EXPECT_TRUE(me.idle());
    };
    const Bytes word = me.buffer(8);
    expect_success(endpoint.write(me.buffer(8, 1), target.remote, 8, options));
    expect_success(endpoint.read(word, target.remote, 8, options));
    EXPECT_TRUE(holds(word, 1));
    expect_success(endpoint.atomic(target.remote, 0, add_one(), options));

    owner.revoke(target);
    EXPECT_EQ(me.outcome(endpoint.write(word, target.remote, 8, options)), Status::revoked);
  });
}

TEST_P(Short, AnAtomicUsesItsOperandsAsTheyWerePostedThoughItsResultsOverlapThem) {
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose_and_use(64);
    std::array<std::uint64_t, 3> words{10, 20, 0};
    const Bytes front = std::as_writable_bytes(std::span(words).first(2));
    const Bytes back = std::as_writable_bytes(std::span(words).last(2));
    EXPECT_EQ(me.outcome(endpoint.write(front, target.remote, 0)), Status::ok);
    words = {1, 2, 0};
    EXPECT_EQ(me.outcome(endpoint.atomic(target.remote, 0, {.operands = front, .previous = back})),
              Status::ok);
    EXPECT_EQ(words, (std::array<std::uint64_t, 3>{1, 10, 20}));
    EXPECT_EQ(me.outcome(endpoint.read(back, target.remote, 0)), Status::ok);
    EXPECT_EQ(words, (std::array<std::uint64_t, 3>{1, 11, 22}));
  });
}

TEST_P(Short, AWriteReachesNoPeerThatHasBeenRemoved) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(64);
    const Bytes word = me.buffer(8, 1);
    EXPECT_EQ(me.outcome(me.endpoint.read(me.buffer(8), target.remote, 0)), Status::ok);
    // The channel stays open for as long as its link has no room for a goodbye.
    owner.process->stop();
    while (me.endpoint.inject(me.peer, 1, word) == Status::ok) {
    }
    EXPECT_EQ(me.endpoint.remove_peer(me.peer), Status::ok);
    EXPECT_EQ(me.endpoint.write(word, target.remote, 0).status, Status::unknown_peer);
    owner.process->resume();
    EXPECT_TRUE(owner.blank(target.bytes));
  });
}

}  // namespace
}  // namespace polyrail::test
