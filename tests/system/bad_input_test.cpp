// Whatever arrives at an endpoint's sockets or in its shared memory costs at most that one link.
#include <list>
#include <random>

#include "support/inspect.h"
#include "system/raw_link.h"
#include "wire/one_sided.h"

namespace polyrail::test {
namespace {

using wire::Header;
using wire::Type;

constexpr auto silence_allowed = 5s;
// Soon enough to tell a link that was refused from one that was only found silent.
constexpr auto at_once = silence_allowed - 1s;

constexpr std::uint64_t raw_tag = 77;

Buffer eager_frame(std::uint32_t sequence, std::size_t payload = 0) {
  Buffer frame = bytes_of(
      Header{.type = Type::eager, .flags = wire::flag::tagged, .sequence = sequence}, raw_tag);
  frame.resize(frame.size() + payload);
  return frame;
}

// Runs `trouble` on an endpoint that has a real peer too, which must not notice.
void with_bystander(Path path, const std::function<void(Endpoint&)>& trouble) {
  isolated([&] {
    converse(
        config_for(path),
        [&](Side& side) {
          side.greet();
          Buffer buffer(large);
          const Request request = side.endpoint.receive(side.peer, 1, buffer);
          trouble(side.endpoint);
          side.meet();
          EXPECT_EQ(side.outcome(request), Status::ok);
          EXPECT_TRUE(holds(buffer, 1));
        },
        [](Side& side) {
          side.greet();
          side.meet();
          side.send(1, large);
        });
  });
}

bool has_raw_message(Endpoint& endpoint) {
  return endpoint.peek(any_peer, raw_tag).status == Status::ok;
}

// Shakes hands, and returns a receive that only the end of that peer can end.
Request admit(Endpoint& endpoint, RawLink& link) {
  link.shake_hands();
  return endpoint.receive(endpoint.add_peer(link.address()), 1, {});
}

PATH_SUITE(Strangers, each_rail);

TEST_P(Strangers, ThatSpeakAnotherProtocolAreDropped) {
  with_bystander(GetParam(), [](Endpoint& endpoint) {
    constexpr std::string_view http = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    const RawLink browser(GetParam(), endpoint.address());
    browser.write(std::as_bytes(std::span(http)));
    EXPECT_TRUE(browser.dropped(at_once));
    for (std::uint64_t seed = 0; seed < 50; ++seed) {
      const RawLink link(GetParam(), endpoint.address());
      link.write(pattern(4 * kib, seed));
      ASSERT_TRUE(link.dropped(at_once)) << seed;
    }
  });
}

TEST_P(Strangers, ThatHangUpEarlyLeaveNothingOpen) {
  with_bystander(GetParam(), [](Endpoint& endpoint) {
    // The count may yet fall: both sides have dialled, and the link that lost may still be open.
    const std::size_t descriptors = open_descriptors().size();
    for (int i = 0; i < 100; ++i) {
      RawLink link(GetParam(), endpoint.address());
      if (i % 2 == 0) link.start();
    }
    RawLink last(GetParam(), endpoint.address());
    last.write(Buffer(16));
    ASSERT_TRUE(last.dropped(at_once));
    last.hang_up();
    const auto start = Clock::now();
    await("the descriptors to close", [&] { return open_descriptors().size() <= descriptors; });
    EXPECT_LT(Clock::now() - start, at_once);
  });
}

TEST(SilentStrangers, AreDroppedAfterFiveSecondsAndKeepNobodyOutMeanwhile) {
  with_bystander(Path::shm_attach, [](Endpoint& endpoint) {
    const auto start = Clock::now();
    std::list<RawLink> silent;
    for (const Path path : each_rail) {
      for (int i = 0; i < 50; ++i) silent.emplace_back(path, endpoint.address());
      silent.emplace_back(path, endpoint.address()).start();

      RawLink invited(path, endpoint.address());
      invited.shake_hands();
      invited.send_frame(eager_frame(0));
      EXPECT_EQ(endpoint.wait(endpoint.receive(any_peer, raw_tag, {}), at_once).status, Status::ok);
      invited.send_frame(bytes_of(Header{.type = Type::goodbye}));
    }
    silent.emplace_back(Path::tcp4, endpoint.address()).send_length(100);

    EXPECT_TRUE(silent.front().dropped(patience));
    EXPECT_GE(Clock::now() - start, silence_allowed - 100ms);
    for (const RawLink& link : silent) ASSERT_TRUE(link.dropped(at_once));
  });
}

TEST_P(Strangers, CannotSendAMessageWithoutAHandshake) {
  with_bystander(GetParam(), [](Endpoint& endpoint) {
    for (const bool says_hello : {false, true}) {
      RawLink link(GetParam(), endpoint.address());
      link.start();
      if (says_hello) link.send_greeting(Type::hello, link.hello());
      link.send_frame(eager_frame(0, small));
      EXPECT_TRUE(link.dropped(at_once));
      EXPECT_FALSE(has_raw_message(endpoint));
    }
  });
}

TEST_P(Strangers, WithAWrongHelloOrResponseLearnWhyAndNothingMore) {
  with_bystander(GetParam(), [](Endpoint& endpoint) {
    const auto expect_refusal = [&](RawLink& link, wire::Reason reason) {
      link.send_frame(eager_frame(0));
      EXPECT_EQ(link.receive_frame(),
                bytes_of(Header{.type = Type::refusal}, wire::Greeting{.reason = reason}));
      EXPECT_TRUE(link.dropped(at_once));
      EXPECT_FALSE(has_raw_message(endpoint));
    };
    for (std::size_t at = 0; at < sizeof(wire::Secret); ++at) {
      wire::AddressInfo guess = wire::decode(endpoint.address().bytes());
      guess.secret[at] ^= std::byte{1};
      RawLink link(GetParam(), endpoint.address());
      link.start();
      link.send_greeting(Type::hello, link.hello());
      link.send_frame(link.response_to(greeting_in(link.receive_frame(), Type::challenge), guess));
      expect_refusal(link, wire::Reason::wrong_secret);
    }
    for (const wire::Reason reason : {wire::Reason::not_here, wire::Reason::other_version}) {
      RawLink link(GetParam(), endpoint.address());
      wire::Greeting hello = link.hello();
      if (reason == wire::Reason::not_here) ++hello.target;
      if (reason == wire::Reason::other_version) hello.version = hello.version_again = 900;
      link.start();
      link.send_greeting(Type::hello, hello);
      expect_refusal(link, reason);
    }
  });
}

TEST_P(Strangers, WithAWrongSecretInTheAddressAreRefusedUntilItIsPutRight) {
  run(
      [](Side& side) {
        wire::AddressInfo info = wire::decode(side.peer_address.bytes());
        info.secret[0] ^= std::byte{1};
        ASSERT_EQ(side.endpoint.remove_peer(side.peer), Status::ok);
        const Peer wrong = side.endpoint.add_peer(Address::from_bytes(wire::encode(info)));
        EXPECT_EQ(side.outcome(side.endpoint.send(wrong, raw_tag, {})), Status::refused);
        side.meet();
        side.peer = side.endpoint.add_peer(side.peer_address);
        side.send(1, small);
      },
      [](Side& side) {
        side.meet();
        side.receive(1, small);
        EXPECT_FALSE(has_raw_message(side.endpoint));
      });
}

PATH_SUITE(BadFrames, each_rail);

TEST_P(BadFrames, OfAnImpossibleLengthDropTheLinkBeforeAndAfterTheHandshake) {
  with_bystander(GetParam(), [](Endpoint& endpoint) {
    constexpr auto too_long = static_cast<std::uint32_t>(wire::max_frame_bytes + 1);
    for (const std::uint32_t length : {0U, too_long, 0x3fff'ffffU, 0xffff'ffffU}) {
      RawLink stranger(GetParam(), endpoint.address());
      stranger.start();
      stranger.send_length(length);
      EXPECT_TRUE(stranger.dropped(at_once)) << length;

      RawLink peer(GetParam(), endpoint.address());
      const Request request = admit(endpoint, peer);
      peer.send_length(length);
      EXPECT_EQ(endpoint.wait(request, patience).status, Status::protocol_error) << length;
      EXPECT_TRUE(peer.dropped(at_once)) << length;
    }
  });
}

TEST_P(BadFrames, OfAnImpossibleKindFailOnlyTheirPeer) {
  with_bystander(GetParam(), [](Endpoint& endpoint) {
    const std::vector<std::pair<const char*, Buffer>> frames{
        {"shorter than a header", Buffer(sizeof(Header) - 1)},
        {"an unknown type", bytes_of(Header{.type = Type{200}})},
        {"a second hello", bytes_of(Header{.type = Type::hello}, wire::Greeting{})},
        {"no room for its tag", bytes_of(Header{.type = Type::eager, .flags = wire::flag::tagged})},
        {"a cut envelope", bytes_of(Header{.type = Type::rts}, raw_tag)},
        {"a cut lease", bytes_of(Header{.type = Type::lease}, raw_tag)},
        {"a time before time", bytes_of(Header{.type = Type::clock}, wire::Clock{.now = -1})},
        {"an answer to no restart", bytes_of(Header{.type = Type::restarted})},
        {"an answer to no envelope", bytes_of(Header{.type = Type::fin}, wire::Fin{})},
        {"beyond the window", eager_frame(wire::window_frames + 1)}};
    for (const auto& [what, frame] : frames) {
      RawLink link(GetParam(), endpoint.address());
      const Request request = admit(endpoint, link);
      link.send_frame(frame);
      EXPECT_EQ(endpoint.wait(request, at_once).status, Status::protocol_error) << what;
      EXPECT_TRUE(link.dropped(at_once)) << what;
      EXPECT_FALSE(has_raw_message(endpoint)) << what;
    }
  });
}

TEST_P(BadFrames, BeyondTheCreditAreNotStored) {
  with_bystander(GetParam(), [](Endpoint& endpoint) {
    RawLink link(GetParam(), endpoint.address());
    const std::uint32_t allowed = link.shake_hands().said.terms.credit / wire::credit_cost(8 * kib);
    const Request request = endpoint.receive(endpoint.add_peer(link.address()), 1, {});
    for (std::uint32_t i = 0; i <= allowed; ++i) link.send_frame(eager_frame(i, 8 * kib));
    EXPECT_EQ(endpoint.wait(request, patience).status, Status::protocol_error);
  });
}

TEST(BadMemory, ThatCouldShrinkOrIsNotWhatItsPrefaceSaysIsNeverUsed) {
  with_bystander(Path::shm_attach, [](Endpoint& endpoint) {
    constexpr std::size_t ring = rail::shm::min_ring_bytes;
    const std::vector<std::pair<const char*, SegmentOffer>> offers{
        {"unsealed", {.sealed = false}},
        {"missing", {.attached = false}},
        {"too short", {.file_bytes = rail::shm::segment_bytes(ring) - ring}},
        {"no rings", {.preface = {.ring_bytes = 0}}},
        {"odd rings",
         {.preface = {.ring_bytes = 3 * ring}, .file_bytes = rail::shm::segment_bytes(3 * ring)}},
        {"rings whose sum wraps", {.preface = {.ring_bytes = (std::uint64_t{1} << 63U) + ring}}},
        {"another layout", {.preface = {.layout = 99, .ring_bytes = ring}}}};
    for (const auto& [what, offer] : offers) {
      RawLink link(Path::shm_attach, endpoint.address());
      link.start(offer);
      link.send_greeting(Type::hello, link.hello());
      EXPECT_TRUE(link.dropped(at_once)) << what;
    }
  });
}

TEST(BadMemory, WhoseReaderClaimsToBeAheadOfTheWriterFailsThePeer) {
  with_bystander(Path::shm_attach, [](Endpoint& endpoint) {
    RawLink link(Path::shm_attach, endpoint.address());
    const Request request = admit(endpoint, link);
    const Peer peer = endpoint.add_peer(link.address());
    link.segment().sides[0].head = std::uint64_t{1} << 40U;
    const Buffer buffer(4 * kib);
    for (int i = 0; i < 200; ++i) std::ignore = endpoint.send(peer, 1, buffer, {.silent = true});
    EXPECT_EQ(endpoint.wait(request, patience).status, Status::protocol_error);
  });
}

TEST(BadMemory, ThatIsScribbledOverHarmsNobodyElse) {
  with_bystander(Path::shm_attach, [](Endpoint& endpoint) {
    std::mt19937 random(1);
    const Buffer out(large);
    Buffer in(large);
    for (std::uint64_t round = 0; round < 100; ++round) {
      RawLink link(Path::shm_attach, endpoint.address());
      link.shake_hands();
      const Peer peer = endpoint.add_peer(link.address());
      const Request send = endpoint.send(peer, 1, out);
      const Request receive = endpoint.receive(peer, 1, in, {.ignore = ~std::uint64_t{0}});
      fill(link.shared_memory(), round);
      // Noise has no valid stamp, so some gets one, and a header that lets it further in.
      for (std::uint32_t sequence = 0; sequence < 3; ++sequence) {
        Buffer frame = pattern(sizeof(Header) + (random() % 100), round + sequence);
        const auto type = static_cast<Type>(static_cast<unsigned>(Type::eager) + (random() % 11));
        store(frame.data(), Header{.type = type,
                                   .flags = static_cast<std::uint8_t>(random()),
                                   .sequence = sequence});
        link.send_frame(frame);
      }
      link.hang_up();
      ASSERT_NE(endpoint.wait(receive, patience).status, Status::timed_out) << round;
      ASSERT_NE(endpoint.wait(send, patience).status, Status::timed_out) << round;
    }
  });
}

}  // namespace
}  // namespace polyrail::test
