// Messages that are packed and unpacked in the link's own memory.
#include "support/path.h"

namespace polyrail::test {
namespace {

PATH_SUITE(Packing, every_path);
PATH_SUITE(Unpacking, remote_paths);

constexpr std::size_t room = 5000;

// Packs so many bytes of the pattern that has their number as its seed.
std::size_t pack_pattern(void* context, Bytes into) noexcept {
  const std::size_t length = *static_cast<std::size_t*>(context);
  if (length <= into.size()) fill(into.first(length), length);
  return length;
}

Status inject(Side& side, std::size_t most_bytes, std::size_t length) {
  return side.endpoint.inject_packed(side.peer, length, most_bytes, pack_pattern,
                                     {.context = &length});
}

bool take_payload(const Completion& receive, ConstBytes payload) noexcept {
  if (receive.tag % 2 != 0) return false;
  static_cast<Buffer*>(receive.context)->assign(payload.begin(), payload.end());
  return true;
}

TEST_P(Packing, SendsAsManyBytesAsWerePackedInTheirPlaceAmongOtherMessages) {
  run(
      [](Side& side) {
        side.greet();
        for (std::size_t length = 0; length <= room; length += 25) {
          const Deadline deadline("room for a message");
          while (inject(side, room, length) == Status::busy) {
            side.endpoint.poll({});
            deadline.check();
          }
          side.send(length + 1, small);
        }
      },
      [](Side& side) {
        side.greet();
        Buffer buffer(room);
        for (std::size_t length = 0; length <= room; length += 25) {
          const Completion packed =
              side.finish(side.endpoint.receive(side.peer, 0, buffer, {.ignore = UINT64_MAX}));
          ASSERT_EQ(packed.tag, length);
          ASSERT_EQ(packed.bytes, length);
          ASSERT_TRUE(holds(Bytes(buffer).first(length), length));
          side.receive(length + 1, small);
        }
      });
}

TEST_P(Packing, SendsNothingThatIsNotEagerOrLongerThanItsRoom) {
  run(
      [](Side& side) {
        side.greet();
        EXPECT_EQ(inject(side, large, small), Status::busy);
        EXPECT_EQ(inject(side, small, small + 1), Status::invalid_argument);
        EXPECT_EQ(side.endpoint.inject_packed(side.peer, 1, small, nullptr),
                  Status::invalid_argument);
        side.send(7, small);
      },
      [](Side& side) {
        side.greet();
        EXPECT_EQ(side.finish(side.endpoint.receive(side.peer, 0, {}, {.ignore = UINT64_MAX})).tag,
                  7U);
      });
}

// The service thread may get to a message first, so only some are sure to be offered.
TEST_P(Unpacking, PutsEachPayloadInTheOnePlaceThatItsCompletionNames) {
  constexpr std::uint64_t count = 100;
  run(
      [](Side& side) {
        for (std::uint64_t tag = 0; tag < count; ++tag) {
          side.receive(tag, 0);
          EXPECT_EQ(side.outcome(side.endpoint.send(side.peer, tag, pattern(room, tag))),
                    Status::ok);
        }
      },
      [](Side& side) {
        std::size_t in_place = 0;
        for (std::uint64_t tag = 0; tag < count; ++tag) {
          Buffer buffer(room);
          Buffer taken;
          ASSERT_TRUE(side.endpoint.receive_packed(side.peer, tag, buffer, take_payload,
                                                   {.context = &taken}));
          ASSERT_TRUE(side.endpoint.send(side.peer, tag, {}, {.silent = true}));
          const Completion done = side.next();
          ASSERT_EQ(done.bytes, room);
          in_place += done.buffer == nullptr ? 1 : 0;
          EXPECT_TRUE(done.buffer == nullptr
                          ? holds(taken, tag) && taken.size() == room && blank(buffer)
                          : holds(buffer, tag) && taken.empty());
        }
        EXPECT_GT(in_place, 0U);
        EXPECT_LE(in_place, count / 2);
      });
}

TEST_P(Unpacking, IsNeverLeftToTheServiceThread) {
  run(
      [](Side& side) {
        side.meet();
        side.send(2, room, {.level = Level::matched});
        side.meet();
      },
      [](Side& side) {
        Buffer buffer(room);
        Buffer taken;
        const Request receive =
            side.endpoint.receive_packed(side.peer, 2, buffer, take_payload, {.context = &taken});
        side.meet();
        side.meet();
        EXPECT_EQ(side.finish(receive).buffer, buffer.data());
        EXPECT_TRUE(taken.empty());
      });
}

}  // namespace
}  // namespace polyrail::test
