// Long streams with default settings, where the library picks its quickest paths by itself.

#include <deque>
#include <random>

#include "support/path.h"

namespace polyrail::test {
namespace {

constexpr std::size_t stream_length = sanitized ? 5000 : 50'000;
constexpr std::size_t window = 50;

// Both sides work out the same one from its number.
struct Item {
  explicit Item(std::size_t number) {
    std::minstd_rand random(static_cast<std::uint32_t>(number * 2654435761U) | 1U);
    size = random() % (random() % 4 != 0 ? 40 : 700);
    tag = random() % 8 != 0 ? Tag(random() % 4) : untagged;
    has_data = random() % 2 != 0;
    any_source = random() % 4 == 0;
    capacity = random() % 50 == 0 ? size / 2 : size + (random() % 3);
  }

  std::size_t size;
  Tag tag;
  bool has_data;
  bool any_source;
  std::size_t capacity;
};

void send_items(Side& side) {
  side.greet();
  for (std::size_t number = 0; number < stream_length; ++number) {
    if (number % window == 0) side.meet();  // so that the receives are there first
    const Item item(number);
    const Buffer buffer = pattern(item.size, number);
    const SendOptions options{.data = number, .has_data = item.has_data};
    ASSERT_EQ(side.outcome(side.endpoint.send(side.peer, item.tag, buffer, options)), Status::ok);
  }
}

void check(const Completion& completion, std::size_t number, const Buffer& buffer, Peer peer) {
  const Item item(number);
  const std::size_t stored = std::min(item.size, item.capacity);
  ASSERT_EQ(completion.context, &buffer) << "message " << number << " came out of turn";
  EXPECT_EQ(completion.status, stored < item.size ? Status::truncated : Status::ok);
  EXPECT_EQ(completion.operation, Operation::receive);
  EXPECT_EQ(completion.peer, peer);
  EXPECT_EQ(completion.tagged, item.tag.tagged());
  EXPECT_EQ(completion.tag, item.tag.value());
  EXPECT_EQ(completion.has_data, item.has_data);
  EXPECT_EQ(completion.data, item.has_data ? number : 0);
  EXPECT_EQ(completion.bytes, stored);
  EXPECT_EQ(completion.message_bytes, item.size);
  EXPECT_EQ(completion.buffer, buffer.data());
  EXPECT_TRUE(holds(std::span(buffer).first(stored), number));
  EXPECT_TRUE(blank(std::span(buffer).subspan(stored)));
}

void receive_items(Side& side) {
  side.greet();
  std::array<Completion, 16> completions;
  for (std::size_t first = 0; first < stream_length && !testing::Test::HasFailure();
       first += window) {
    // From halfway on, a receive that every message passes over.
    if (first == stream_length / 2) {
      ASSERT_TRUE(side.endpoint.receive(any_peer, 99, {}));
    }
    std::deque<Buffer> buffers;
    for (std::size_t number = first; number < first + window; ++number) {
      const Item item(number);
      Buffer& buffer = buffers.emplace_back(item.capacity + 8);
      ASSERT_TRUE(side.endpoint.receive(item.any_source ? any_peer : side.peer, item.tag,
                                        std::span(buffer).first(item.capacity),
                                        {.context = &buffer, .ignore = number % 4}));
    }
    side.meet();
    for (std::size_t done = 0; done < window;) {
      const Batch batch = side.endpoint.wait(completions, patience);
      ASSERT_EQ(batch.status, Status::ok);
      for (const Completion& completion : batch) {
        check(completion, first + done, buffers.at(done), side.peer);
        ++done;
      }
    }
  }
}

PATH_SUITE(Streams, each_rail);

TEST_P(Streams, SmallMessagesTakenInBatchesKeepEveryField) { run(receive_items, send_items); }

TEST_P(Streams, AReceiveThatWasPassedOverStillComesBeforeALaterOne) {
  run(
      [](Side& side) {
        side.greet();
        int earlier = 0;
        ASSERT_TRUE(side.endpoint.receive(any_peer, 7, {}, {.context = &earlier}));
        side.meet();
        side.receive(1, 0);
        ASSERT_TRUE(side.endpoint.receive(side.peer, 7, {}));
        side.meet();
        EXPECT_EQ(side.next().context, &earlier);
      },
      [](Side& side) {
        side.greet();
        for (const std::uint64_t tag : {1, 7}) {
          side.meet();
          side.send(tag, 0);
        }
      });
}

TEST(DefaultSettings, BothWaysOfCopyingAreTriedAndEveryByteIsRight) {
  constexpr std::size_t size = 32 * kib;
  constexpr std::size_t count = 6000;
  const auto receive = [](Side& side) {
    for (std::size_t i = 0; i < count; ++i) side.receive(1, size);
    EXPECT_GT(side.traffic("shm").bytes_direct, 0U);
    EXPECT_LT(side.traffic("shm").bytes_direct, count * size);
  };
  const auto send = [](Side& side) {
    for (std::size_t i = 0; i < count; ++i) side.send(1, size);
  };
  isolated([&] { converse({.rails = "shm"}, receive, send); });
}

}  // namespace
}  // namespace polyrail::test
