// What a datagram endpoint promises on every rail. Nothing here is lossy, so a datagram that has
// room at its receiver arrives.
#include <set>

#include "base/bytes.h"
#include "base/hash.h"
#include "pair.h"
#include "support/inspect.h"

namespace polyrail::test {
namespace {

class Datagrams : public testing::TestWithParam<Medium> {
 protected:
  static void run(const std::function<void(End&, End&)>& body,
                  const DatagramOptions& options = {}) {
    GetParam().run([&](const std::string& near_rails, const std::string& far_rails) {
      End near({.rails = near_rails}, options);
      End far({.rails = far_rails}, options);
      introduce(near, far);
      body(near, far);
    });
  }
};

INSTANTIATE_TEST_SUITE_P(Each, Datagrams, testing::ValuesIn(media()),
                         testing::PrintToStringParamName());

TEST_P(Datagrams, EverySizeArrivesWholeAndNamesItsSender) {
  run([](End& near, End& far) {
    const std::size_t most = near.endpoint.max_payload(near.peer);
    ASSERT_GE(most, 1000U);
    for (const std::size_t size :
         std::array<std::size_t, 8>{0, 1, 12, 13, 64, 200, most - 1, most}) {
      near.send(size, size);
      EXPECT_EQ(far.receive(size, size), far.peer);
    }
    talk(near, far);
    EXPECT_TRUE(far.idle());
  });
}

TEST_P(Datagrams, BuffersAreUsedAgainWithoutEnd) {
  run(
      [](End& near, End& far) {
        for (std::uint64_t seed = 0; seed < 200 && !HasFailure(); ++seed) {
          near.send(500, seed);
          far.receive(500, seed);
        }
      },
      {.backlog = 1});
}

TEST_P(Datagrams, AWholeBacklogWaitsThoughTheSendersBufferChanges) {
  constexpr std::uint64_t backlog = 50;
  run(
      [&](End& near, End& far) {
        Buffer buffer(300);
        for (std::uint64_t seed = 0; seed < backlog; ++seed) {
          fill(std::span(buffer).subspan(8), seed);
          store(buffer.data(), seed);
          await("room", [&] { return near.endpoint.send(near.peer, buffer) == Status::ok; });
        }
        std::set<std::uint64_t> seeds;
        while (seeds.size() < backlog) {
          ASSERT_EQ(far.endpoint.receive(buffer, patience).status, Status::ok);
          const auto seed = load<std::uint64_t>(buffer.data());
          EXPECT_TRUE(holds(std::span(buffer).subspan(8), seed));
          ASSERT_TRUE(seeds.insert(seed).second);
        }
      },
      {.backlog = backlog});
}

TEST_P(Datagrams, PastTheBacklogTheyAreLostAndTheEndpointGoesOn) {
  run(
      [](End& near, End& far) {
        for (int i = 0; i < 300; ++i) near.send(1000, 7);
        Buffer buffer(1000);
        int received = 0;
        while (far.endpoint.receive(buffer, 5 * a_while)) ++received;
        EXPECT_GE(received, 4);
        EXPECT_LT(received, 300);
        talk(near, far);
      },
      {.backlog = 4});
}

TEST_P(Datagrams, AShortBufferTakesTheStartAndNoMore) {
  run([](End& near, End& far) {
    near.send(100, 1);
    Buffer buffer(100);
    const Datagram cut = far.endpoint.receive(std::span(buffer).first(40), patience);
    EXPECT_EQ(cut.status, Status::truncated);
    EXPECT_EQ(cut.peer, far.peer);
    EXPECT_EQ(cut.bytes, 40U);
    EXPECT_EQ(cut.message_bytes, 100U);
    EXPECT_TRUE(holds(std::span(buffer).first(40), 1));
    EXPECT_TRUE(blank(std::span(buffer).subspan(40)));
    talk(near, far);
  });
}

TEST_P(Datagrams, BadArgumentsSendNothing) {
  run([](End& near, End& far) {
    DatagramEndpoint& endpoint = near.endpoint;
    const Bytes null(static_cast<std::byte*>(nullptr), 8);
    EXPECT_EQ(endpoint.send(near.peer, Buffer(endpoint.max_payload(near.peer) + 1)),
              Status::invalid_argument);
    EXPECT_EQ(endpoint.send(near.peer, null), Status::invalid_argument);
    EXPECT_EQ(endpoint.receive(null).status, Status::invalid_argument);
    EXPECT_EQ(endpoint.send(any_peer, {}), Status::unknown_peer);
    EXPECT_EQ(endpoint.send({.index = 9, .generation = 1}, {}), Status::unknown_peer);
    EXPECT_EQ(endpoint.receive({}, -1s).status, Status::timed_out);
    EXPECT_TRUE(far.idle());
  });
}

TEST_P(Datagrams, ARemovedPeersHandleNeverReachesItsSuccessor) {
  run([](End& near, End& far) {
    EXPECT_EQ(near.endpoint.add_peer(far.endpoint.address()), near.peer);
    const Peer old = near.peer;
    near.send(small, 1);
    EXPECT_EQ(near.endpoint.remove_peer(old), Status::ok);
    far.receive(small, 1);
    far.send(small, 2);
    EXPECT_EQ(near.receive(small, 2), any_peer);

    near.peer = near.endpoint.add_peer(near.endpoint.address());
    EXPECT_EQ(near.peer.index, old.index);
    EXPECT_EQ(near.endpoint.send(old, {}), Status::unknown_peer);
    EXPECT_EQ(near.endpoint.remove_peer(old), Status::unknown_peer);
    EXPECT_EQ(near.endpoint.max_payload(old), 0U);
    near.send(small, 3);
    EXPECT_EQ(near.receive(small, 3), near.peer);
  });
}

TEST_P(Datagrams, WithoutTheSecretNothingArrives) {
  run([](End& near, End& far) {
    constexpr std::size_t last_of_secret = 21;
    auto address = far.endpoint.address();
    address[last_of_secret] ^= std::byte{1};
    store(&address[60], hash32(std::span(address).first(60)));
    End stranger({.rails = near.endpoint.rail() == "udp" ? "tcp:lo" : near.endpoint.rail()});
    stranger.peer = stranger.endpoint.add_peer(address);
    for (int i = 0; i < 40; ++i) stranger.send(small, 9);
    EXPECT_TRUE(far.idle());
    talk(near, far);
  });
}

TEST_P(Datagrams, OneSentJustBeforeItsEndpointEndsStillLeaves) {
  run([](End& near, End& far) {
    near.send(1000, 1);
    near.endpoint = DatagramEndpoint(near.context);
    EXPECT_EQ(far.receive(1000, 1), far.peer);
    // A peer that is gone is only a loss.
    for (int i = 0; i < 3; ++i) far.send(small, 2);
    EXPECT_TRUE(near.idle());
    introduce(near, far);
    talk(far, near);
  });
}

TEST_P(Datagrams, AWaitSleepsUntilOneArrives) {
  run([](End& near, End& far) {
    talk(near, far);
    const auto start = Clock::now();
    const auto before = processor_time();
    EXPECT_EQ(far.endpoint.receive({}, 200ms).status, Status::timed_out);
    EXPECT_GE(Clock::now() - start, 200ms);
    EXPECT_LT(processor_time() - before, 100ms);
    const std::jthread sender([&] {
      std::this_thread::sleep_for(a_while);
      near.send(small, 1);
    });
    far.receive(small, 1);
    EXPECT_LT(Clock::now() - start, patience / 2);
  });
}

TEST_P(Datagrams, TheArmedDescriptorTellsOfEachAndThenIsQuiet) {
  run([](End& near, End& far) {
    const int descriptor = far.endpoint.descriptor();
    for (std::uint64_t seed = 0; seed < 2; ++seed) {
      ASSERT_EQ(far.endpoint.arm(), Status::ok);
      EXPECT_FALSE(readable(descriptor, a_while));
      near.send(small, seed);
      EXPECT_TRUE(readable(descriptor, patience));
      // Arming again must not hide the one that waits.
      EXPECT_TRUE(far.endpoint.arm() == Status::busy || readable(descriptor, 0ms));
      far.receive(small, seed);
    }
  });
}

TEST_P(Datagrams, AForkedChildGetsErrorsAndTakesNothing) {
  run([](End& near, End& far) {
    near.send(small, 1);
    Child([&](Line&) {
      DatagramEndpoint& endpoint = far.endpoint;
      EXPECT_EQ(endpoint.receive({}).status, Status::forked);
      EXPECT_EQ(endpoint.send(far.peer, {}), Status::forked);
      EXPECT_EQ(endpoint.remove_peer(far.peer), Status::forked);
      EXPECT_EQ(endpoint.arm(), Status::forked);
      EXPECT_EQ(thrown_by([&] { endpoint.add_peer(endpoint.address()); }), Status::forked);
      EXPECT_EQ(thrown_by([&] { (void)endpoint.descriptor(); }), Status::forked);
      EXPECT_EQ(thrown_by([&] { DatagramEndpoint{far.context}; }), Status::forked);
      {
        const DatagramEndpoint doomed = std::move(endpoint);
      }
      exit_now();  // the leak checker would count what the child must not free
    }).join();
    far.receive(small, 1);
    talk(near, far);
  });
}

}  // namespace
}  // namespace polyrail::test
