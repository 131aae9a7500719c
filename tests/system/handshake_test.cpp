// What a handshake shows to whoever overhears it, and what a peer of wire version 1 is told.
#include <gmock/gmock.h>

#include "support/inspect.h"
#include "system/raw_link.h"

namespace polyrail::test {
namespace {

using testing::HasSubstr;
using wire::Type;

// A receive starts the link, and leaves nothing for closing to wait for.
Request start_dialling(Endpoint& endpoint, const RawListener& listener) {
  return endpoint.receive(endpoint.add_peer(listener.address()), 1, {});
}

bool shows(ConstBytes bytes, ConstBytes part) { return !std::ranges::search(bytes, part).empty(); }

// Only the identity of the endpoint that is dialled may travel in clear.
void expect_discretion(const Handshake& frames, const RawLink& link, const Address& dialler,
                       const Address& dialled) {
  const std::vector<ConstBytes> overheard{frames.hello, frames.challenge, frames.response,
                                          frames.welcome, link.shared_memory()};
  const Buffer origin = bytes_of(frames.said.terms.origin);
  EXPECT_EQ(frames.said.terms.origin.pid, static_cast<std::uint32_t>(getpid()));
  for (const ConstBytes bytes : overheard) {
    for (const Address* const address : {&dialler, &dialled}) {
      const wire::AddressInfo info = wire::decode(address->bytes());
      EXPECT_FALSE(shows(bytes, std::span(info.secret).first(6)));
      EXPECT_FALSE(shows(bytes, std::span(info.secret).last(6)));
      EXPECT_FALSE(shows(bytes, address->bytes().first(12)));
      EXPECT_FALSE(shows(bytes, address->bytes().last(10)));
    }
    EXPECT_FALSE(shows(bytes, bytes_of(wire::decode(dialler.bytes()).identity)));
    EXPECT_FALSE(shows(bytes, ConstBytes(origin).first(12)));
  }
}

PATH_SUITE(Handshakes, each_rail);

TEST_P(Handshakes, ThatWeAnswerShowNoSecretAndNoAddress) {
  on_path([&] {
    const Endpoint endpoint{Context(config)};
    RawLink link(GetParam(), endpoint.address());
    const Handshake frames = link.shake_hands();
    EXPECT_EQ(wire::decode(frames.said.address), wire::decode(endpoint.address().bytes()));
    expect_discretion(frames, link, link.address(), endpoint.address());
  });
}

TEST_P(Handshakes, ThatWeBeginShowNoSecretAndNoAddress) {
  on_path([&] {
    Endpoint endpoint{Context(config)};
    const RawListener listener(GetParam(), endpoint.address());
    ASSERT_TRUE(start_dialling(endpoint, listener));
    RawLink link = listener.accept();
    const Handshake frames = link.answer_handshake();
    EXPECT_EQ(wire::decode(frames.said.address), wire::decode(endpoint.address().bytes()));
    expect_discretion(frames, link, endpoint.address(), listener.address());
  });
}

TEST_P(Handshakes, ThatWereRecordedOpenNoSecondLink) {
  on_path([&] {
    const Endpoint endpoint{Context(config)};
    RawLink first(GetParam(), endpoint.address());
    const Handshake recorded = first.shake_hands();

    RawLink second(GetParam(), endpoint.address());
    second.start();
    second.send_frame(recorded.hello);
    EXPECT_NE(second.receive_frame(), recorded.challenge);
    second.send_frame(recorded.response);
    EXPECT_EQ(greeting_in(second.receive_frame(), Type::refusal).reason,
              wire::Reason::wrong_secret);
    EXPECT_TRUE(second.dropped(patience));
    EXPECT_FALSE(first.dropped(a_while));
  });
}

// The second endpoint offers the same terms as the first, so only its nonce can tell it that the
// welcome is old.
TEST_P(Handshakes, ThatWereRecordedSatisfyNoDialler) {
  on_path([&] {
    const Context context(config);
    Endpoint first(context);
    const RawListener listener(GetParam(), first.address());
    ASSERT_TRUE(start_dialling(first, listener));
    RawLink genuine = listener.accept();
    const Handshake recorded = genuine.answer_handshake();

    Endpoint second(context);
    const Request request = start_dialling(second, listener);
    RawLink replayed = listener.accept();
    EXPECT_NE(replayed.receive_frame(), recorded.hello);
    replayed.send_frame(recorded.challenge);
    EXPECT_EQ(type_of(replayed.receive_frame()), Type::response);
    replayed.send_frame(recorded.welcome);
    replayed.send_frame(
        bytes_of(wire::Header{.type = Type::eager, .flags = wire::flag::tagged}, std::uint64_t{1}));
    ASSERT_TRUE(replayed.dropped(patience));
    EXPECT_FALSE(replayed.has_frame());
    EXPECT_EQ(second.wait(request, 0s).status, Status::timed_out);

    RawLink retried = listener.accept();
    EXPECT_EQ(retried.answer_handshake().said.terms.incarnation, recorded.said.terms.incarnation);
  });
}

// The start of a hello or a refusal, as release 0.1.0 writes and reads it. In a hello, the sender's
// address follows.
struct FirstGreeting {
  std::uint8_t type = 0;
  std::array<std::byte, 15> rest_of_header{};
  std::uint32_t magic = 0x4c49'5250;
  std::uint16_t oldest_version = 1;
  std::uint16_t newest_version = 1;
  std::uint64_t features = 0;
  std::uint64_t target = 0;
  std::array<std::byte, 10> secret{};
  std::uint16_t address_bytes = 0;
  std::uint32_t reason = 0;
  std::uint64_t incarnation = 0;
  std::uint64_t known_incarnation = 0;
  std::uint64_t epoch = 0;
  std::uint32_t lane = 0;
  std::uint32_t credit = 0;
};

constexpr std::uint8_t first_hello = 1;
constexpr std::uint8_t first_refusal = 3;
constexpr std::uint32_t first_wrong_secret = 2;
constexpr std::uint32_t first_no_common_version = 3;

// Checks what that release does before it looks at anything else.
FirstGreeting read_as_first_release(const Buffer& frame, std::uint8_t type) {
  if (frame.size() < sizeof(FirstGreeting)) throw std::runtime_error("the frame is too short");
  const auto greeting = load<FirstGreeting>(frame.data());
  EXPECT_EQ(greeting.type, type);
  EXPECT_EQ(greeting.magic, FirstGreeting{}.magic);
  EXPECT_LT(greeting.epoch, std::uint64_t{1} << 62U);
  return greeting;
}

PATH_SUITE(WireVersion1, each_rail);

TEST_P(WireVersion1, IsRefusedInWordsThatItKnowsAndOurLogNamesBothVersions) {
  on_path([&] {
    const CapturedLog log;
    const Endpoint endpoint{Context(config)};
    const wire::AddressInfo info = wire::decode(endpoint.address().bytes());
    RawLink link(GetParam(), endpoint.address());
    const Address own = link.address();
    Buffer hello =
        bytes_of(FirstGreeting{.type = first_hello,
                               .features = 0x0f,
                               .target = info.identity,
                               .secret = info.secret,
                               .address_bytes = static_cast<std::uint16_t>(own.bytes().size()),
                               .incarnation = 1,
                               .epoch = 2,
                               .lane = 1,
                               .credit = 4096});
    for (const std::byte byte : own.bytes()) hello.push_back(byte);
    link.start();
    link.send_frame(hello);
    const FirstGreeting refusal = read_as_first_release(link.receive_frame(), first_refusal);
    EXPECT_EQ(refusal.reason, first_no_common_version);
    EXPECT_EQ(refusal.oldest_version, 6);
    EXPECT_EQ(refusal.newest_version, 6);
    EXPECT_TRUE(link.dropped(patience));
    EXPECT_EQ(log.lines_with("wire version 1; we speak version 6"), 1U);
  });
}

// That release looks for its secret before it looks at the version, and our hello holds none.
TEST_P(WireVersion1, ThatRefusesOurHelloIsIncompatibleAndTheDetailNamesBothVersions) {
  on_path([&] {
    Endpoint endpoint{Context(config)};
    const RawListener listener(GetParam(), endpoint.address());
    const Request request = start_dialling(endpoint, listener);
    RawLink link = listener.accept();
    const FirstGreeting hello = read_as_first_release(link.receive_frame(), first_hello);
    EXPECT_EQ(hello.target, wire::decode(listener.address().bytes()).identity);
    EXPECT_TRUE(blank(hello.secret));
    link.send_frame(bytes_of(FirstGreeting{.type = first_refusal, .reason = first_wrong_secret}));
    link.hang_up();
    const Completion completion = endpoint.wait(request, patience);
    EXPECT_EQ(completion.status, Status::incompatible);
    EXPECT_THAT(endpoint.peer_info(completion.peer).detail,
                HasSubstr("wire version 1, and we speak version 6"));
  });
}

// A raw link rings whether or not it is asked to. That release rings only if it finds the request.
TEST(WireVersion1Memory, HasItsDoorbellWordsWhereWeHaveOurs) {
  using rail::shm::Side;
  EXPECT_EQ(offsetof(rail::shm::Segment, sides) + offsetof(Side, wake), 0U);
  EXPECT_EQ(sizeof(Side), 384U);
  EXPECT_EQ(sizeof(rail::shm::Segment), 135168U);
}

}  // namespace
}  // namespace polyrail::test
