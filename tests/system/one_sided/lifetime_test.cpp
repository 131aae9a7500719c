// Peers, connections and endpoints that end while they are in use.
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <random>

#include "support/inspect.h"
#include "system/one_sided/party.h"

namespace polyrail::test {
namespace {

constexpr std::size_t size = sanitized ? mib : 4 * mib;

// One operation of each kind, and a flush.
std::vector<Request> post_each_kind(Party& me, Remote remote, Counter& counter) {
  Endpoint& endpoint = me.endpoint;
  const TransferOptions options{.counter = &counter};
  return {endpoint.write(me.buffer(size, 1), remote, 0, options),
          endpoint.read(me.buffer(size), remote, size, options),
          endpoint.atomic(remote, 2 * size, AtomicOp::add, 1, nullptr, options),
          endpoint.notify(me.peer, 1, options), endpoint.flush(me.peer)};
}
constexpr std::size_t room_for_each_kind = (2 * size) + 4;

WAY_SUITE(Death, remote_ways());

TEST_P(Death, OfATargetInMidStreamFailsTheTransferAndNeverLeavesHalfAReadAsWhole) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose(2 * size);
    owner.fill(target.bytes.last(size), 1);
    const Bytes source = me.buffer(size, 2);
    const Bytes into = me.buffer(size);
    const Deadline deadline("the stream to end");
    std::jthread killer;
    for (int round = 0;; ++round, deadline.check()) {
      fill(into, 3);
      if (round == 1) killer = std::jthread([&] { owner.process->kill(); });
      const Request write = me.endpoint.write(source, target.remote, 0);
      const Status read = me.outcome(me.endpoint.read(into, target.remote, size));
      const Status written = me.outcome(write);
      ASSERT_TRUE(read == Status::ok ? holds(into, 1) : read == Status::peer_dead)
          << to_string(read);
      ASSERT_TRUE(written == Status::ok || written == Status::peer_dead) << to_string(written);
      if (read != Status::ok && written != Status::ok) break;
    }
    EXPECT_EQ(me.endpoint.atomic(target.remote, 0, AtomicOp::add, 1).status, Status::peer_dead);
    EXPECT_EQ(me.endpoint.path(target.remote, Operation::write, size).status, Status::peer_dead);
    EXPECT_EQ(me.endpoint.release(target.remote), Status::ok);
  });
}

WAY_SUITE(StrictDeath, idle({Route::attach}));

// The kernel refuses a copy to a process that has died, which is no reason to fall back.
TEST_P(StrictDeath, OfATargetEndsPendingWritesAsSuchAndBlamesNoPath) {
  config.strict = true;
  run([](Party& me, Other& owner) {
    const Target target = owner.expose(size);
    const Bytes source = me.buffer(size, 1);
    ASSERT_EQ(me.outcome(me.endpoint.write(source, target.remote, 0)), Status::ok);
    const CapturedLog log;
    std::vector<Request> writes(500);
    for (Request& write : writes) write = me.endpoint.write(source, target.remote, 0);
    owner.process->kill();
    for (const Request write : writes) {
      const Status status = me.outcome(write);
      ASSERT_TRUE(status == Status::ok || status == Status::peer_dead) << to_string(status);
    }
    EXPECT_EQ(me.outcome(me.endpoint.write(source, target.remote, 0)), Status::peer_dead);
    EXPECT_EQ(log.lines_with("attach"), 0U);
  });
}

WAY_SUITE(Ending, remote_routes());

TEST_P(Ending, AKilledInitiatorLeavesTheRegionToOthersAndToItsOwner) {
  run([](Party& me, Other& victim, Other& survivor) {
    const Target target = me.expose(me.buffer(size), Access::all, {.counted = true});
    victim.start([=](Party& party) {
      const Remote remote = party.import(target);
      const Bytes source = party.buffer(size, 1);
      while (party.outcome(party.endpoint.write(source, remote, 0)) == Status::ok) {
      }
    });
    me.poll_until("a write", [&] { return target.region->counts().writes != 0; });
    victim.process->kill();
    EXPECT_EQ(me.failure(), Status::peer_dead);
    EXPECT_EQ(survivor([=](Party& party) {
                return party.outcome(
                    party.endpoint.write(party.buffer(size, 2), party.import(target), 0));
              }),
              Status::ok);
    EXPECT_EQ(target.region->revoke(patience), Status::ok);
    EXPECT_TRUE(holds(target.bytes, 2));
  });
}

TEST_P(Ending, AKilledTargetFailsEveryOperationThatWaitedForIt) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose(room_for_each_kind);
    // A direct route needs the target only at first.
    if (route() == Route::bounce || route() == Route::tcp) owner.expect_usable();
    owner.process->stop();
    Counter counter;
    const std::vector<Request> requests = post_each_kind(me, target.remote, counter);
    EXPECT_TRUE(me.pending(requests.front()));
    owner.process->kill();
    for (const Request request : requests) EXPECT_EQ(me.completion_of(request), Status::peer_dead);
    EXPECT_EQ(counter.failed, 4U);
    EXPECT_EQ(counter.succeeded, 0U);
  });
}

TEST_P(Ending, CloseWaitsForEveryOperation) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose(room_for_each_kind);
    Counter counter;
    const std::vector<Request> requests = post_each_kind(me, target.remote, counter);
    EXPECT_EQ(me.endpoint.close(patience).status, Status::ok);
    EXPECT_EQ(counter.succeeded, 4U);
    for (const Request request : requests) EXPECT_EQ(me.completion_of(request), Status::ok);
    EXPECT_EQ(me.endpoint.write({}, target.remote, 0).status, Status::closed);
    EXPECT_TRUE(owner.holds(target.bytes.first(size), 1));
    EXPECT_EQ(owner([](Party& party) { return party.next().data; }), 1U);
  });
}

TEST_P(Ending, CloseCancelsWhatCannotStartInTime) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose(room_for_each_kind);
    owner.process->stop();
    Counter counter;
    const std::vector<Request> requests = post_each_kind(me, target.remote, counter);
    EXPECT_EQ(me.endpoint.close(a_while).unfenced, 0U);
    for (const Request request : requests) EXPECT_EQ(me.completion_of(request), Status::cancelled);
    owner.process->resume();
    EXPECT_TRUE(owner.idle());
    EXPECT_TRUE(owner.blank(target.bytes));
  });
}

TEST_P(Ending, RemovingAPeerEndsItsOperationsAndItsRemotesReachNoSuccessor) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(room_for_each_kind);
    Counter counter;
    const std::vector<Request> requests = post_each_kind(me, target.remote, counter);
    me.endpoint.poll({});
    EXPECT_EQ(me.endpoint.remove_peer(me.peer), Status::ok);
    for (std::size_t owed = requests.size(); owed != 0;) {
      const Completion done = me.next();
      if (done.status != Status::unfenced) --owed;
      EXPECT_TRUE(done.operation == Operation::quiet || done.status == Status::ok ||
                  done.status == Status::cancelled || done.status == Status::unfenced)
          << to_string(done.status);
    }
    EXPECT_EQ(counter.succeeded + counter.failed, 4U);
    owner.fill(target.bytes.first(size), 2);

    // This may take the index that the other had.
    me.endpoint.add_peer(me.endpoint.address());
    EXPECT_EQ(me.endpoint.write(me.buffer(size), target.remote, 0).status, Status::unknown_peer);
    EXPECT_TRUE(me.idle());
    EXPECT_TRUE(owner.holds(target.bytes.first(size), 2));
  });
}

TEST_P(Ending, ATargetThatHasClosedIsReachedNoMore) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(size);
    EXPECT_EQ(owner([](Party& party) { return party.endpoint.close(patience).status; }),
              Status::ok);
    EXPECT_EQ(me.failure(), Status::peer_closed);
    EXPECT_EQ(me.endpoint.write(me.buffer(size, 1), target.remote, 0).status, Status::peer_closed);
    EXPECT_TRUE(owner.blank(target.bytes));
    owner.revoke(target);
  });
}

// Connecting to no address resets a connection, and drops what its socket holds in both directions.
// By a raw call, because the thread sanitizer cannot know that we mean to race the library.
void reset_connections() {
  const sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
  for (const int fd : tcp_connections()) syscall(SYS_connect, fd, &nowhere, sizeof nowhere);
}

WAY_SUITE(BrokenConnections, idle_and_polling({Route::tcp}));

TEST_P(BrokenConnections, LoseAndDoubleNoByteAtomicNotificationOrCount) {
  static constexpr std::uint64_t rounds = sanitized ? 8 : 24;
  static constexpr std::uint64_t window = 30;
  static constexpr std::size_t slot = 256 * kib;
  const auto size_of = [](std::uint64_t i) { return i % 5 == 3 ? slot : 37 * i * i; };
  run([=](Party& me, Other& owner) {
    std::minstd_rand random(1);
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose(window * slot, Access::all, {.counted = true});
    const Target word = owner.expose_and_use(8);
    const Bytes source = me.buffer(window * slot);
    const Bytes back = me.buffer(window * slot);
    const auto finish_all = [&](const std::vector<Request>& requests) {
      const std::size_t unlucky = random() % requests.size();
      for (std::size_t i = 0; i < requests.size(); ++i) {
        if (i == unlucky / 4) reset_connections();
        if (i == unlucky) owner([](Party&) { reset_connections(); });
        ASSERT_EQ(me.outcome(requests[i]), Status::ok) << endpoint.peer_info(me.peer).detail;
      }
    };

    for (std::uint64_t first = 0; first < rounds * window; first += window) {
      std::array<std::uint64_t, window> previous{};
      std::vector<Request> requests;
      for (std::uint64_t i = 0; i < window; ++i) {
        const Bytes from = source.subspan(i * slot, size_of(i));
        fill(from, first + i);
        requests.push_back(endpoint.write(from, target.remote, i * slot, {.notify = first + i}));
        requests.push_back(endpoint.atomic(word.remote, 0, AtomicOp::add, 1UL, &previous.at(i)));
      }
      finish_all(requests);
      requests.clear();
      for (std::uint64_t i = 0; i < window; ++i) {
        requests.push_back(endpoint.read(back.subspan(i * slot, size_of(i)), target.remote,
                                         i * slot, {.notify = (rounds * window) + first + i}));
      }
      finish_all(requests);
      for (std::uint64_t i = 0; i < window; ++i) {
        ASSERT_EQ(previous.at(i), first + i);
        ASSERT_TRUE(holds(back.subspan(i * slot, size_of(i)), first + i));
      }
    }
    owner([=](Party& party) {
      std::vector<int> seen(2 * rounds * window);
      for (std::size_t i = 0; i < seen.size(); ++i) ASSERT_EQ(++seen.at(party.next().data), 1);
      EXPECT_TRUE(party.idle());
      EXPECT_EQ(target.region->counts().writes, rounds * window);
      EXPECT_EQ(target.region->counts().reads, rounds * window);
    });
  });
}

}  // namespace
}  // namespace polyrail::test
