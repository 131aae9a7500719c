#include "rail/ring.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <deque>
#include <random>
#include <vector>

namespace polyrail::rail {
namespace {

class Ring : public testing::Test {
 protected:
  static constexpr std::size_t size = 4096;

  // The next frame, if there is one.
  std::optional<std::vector<std::byte>> read() {
    while (const std::uint64_t word = reader.look()) {
      const RingReader::Record record = reader.record(word);
      reader.pass(record);
      std::vector<std::byte> body(record.body, record.body + record.length);
      reader.give_back();
      if (record.kind != Kind::padding) return body;
    }
    return std::nullopt;
  }

  bool write(ConstBytes body) {
    std::byte* const room = writer.reserve(body.size());
    if (room == nullptr) return false;
    std::ranges::copy(body, room);
    writer.publish(Kind::frame, body.size());
    return true;
  }

  std::vector<std::uint64_t> memory = std::vector<std::uint64_t>(size / 8);
  std::atomic<std::uint64_t> head{0};
  RingView view{std::as_writable_bytes(std::span(memory)), head};
  RingWriter writer{view};
  RingReader reader{view};
};

TEST_F(Ring, BehavesAsAQueueOverManyLapsAndNeverJams) {
  std::mt19937 random(1);
  std::deque<std::vector<std::byte>> model;
  for (int step = 0; step < 30'000; ++step) {
    std::vector<std::byte> body(random() % (step % 1000 < 500 ? 56 : size / 3 - 64),
                                std::byte(step));
    if (random() % 2 == 0) {
      const bool written = write(body);
      ASSERT_TRUE(written || !model.empty() || (!read() && write(body)));
      if (written || model.empty()) model.push_back(body);
    } else if (model.empty()) {
      ASSERT_FALSE(read());
    } else {
      ASSERT_EQ(read(), model.front());
      model.pop_front();
    }
  }
}

TEST_F(Ring, PayloadThatLooksLikeTheNextLapsRecordIsNotTakenForOne) {
  std::vector<std::byte> forged(1000);
  for (std::size_t line = 1; line * line_bytes < forged.size(); ++line) {
    store(&forged[(line * line_bytes) - word_bytes],
          std::uint64_t{stamp_of(size + (line * line_bytes))});
  }
  ASSERT_TRUE(write(forged));
  ASSERT_EQ(read(), forged);
  const std::vector<std::byte> small(8, std::byte{1});
  for (std::size_t i = 0; i < 2 * size / line_bytes; ++i) {
    ASSERT_TRUE(write(small));
    ASSERT_EQ(read(), small);
    ASSERT_FALSE(read());
  }
}

TEST_F(Ring, RecordsThatLeaveRoomToSpareDoSoOnEveryLap) {
  const std::vector<std::byte> small(short_frame_bytes);
  for (int lap = 0; lap < 20; ++lap) {
    while (writer.reserve(700, 3 * line_bytes) != nullptr) writer.publish(Kind::frame, 700);
    for (int i = 0; i < 3; ++i) ASSERT_TRUE(write(small));
    while (read()) {
    }
  }
}

TEST_F(Ring, ALengthPastTheEndGivesNoBody) {
  memory[0] = stamp_of(0) | (std::uint64_t{size} << 32U);
  EXPECT_EQ(reader.record(reader.look()).body, nullptr);
}

TEST_F(Ring, AHeadBeyondTheTailIsCorruption) {
  head = 100 * size;
  const std::vector<std::byte> body(500);
  while (write(body)) {
  }
  EXPECT_TRUE(writer.corrupt());
}

TEST_F(Ring, AReaderThatDirtiesItsLinesChangesNoByte) {
  reader = RingReader(view, 0, true);
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::vector<std::byte> body(random() % 1300);
    std::ranges::generate(body, [&] { return static_cast<std::byte>(random()); });
    ASSERT_TRUE(write(body));
    const std::vector<std::uint64_t> before = memory;
    while (const std::uint64_t word = reader.look()) reader.fetch_body(reader.take(word));
    if (round % 3 == 0) reader.wait();
    ASSERT_EQ(memory, before);
    reader.give_back();
  }
}

// The writer may be filling that room again, and would lose a byte to a late store.
TEST(DirtyingReader, WritesNothingToRoomThatItHasGivenBack) {
  constexpr std::size_t size = 4096;
  void* const page =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::atomic<std::uint64_t> head{0};
  const RingView view{{static_cast<std::byte*>(page), size}, head};
  RingWriter writer{view};
  RingReader reader{view, 0, true};
  ASSERT_NE(writer.reserve(1000), nullptr);
  writer.publish(Kind::frame, 1000);
  reader.fetch_body(reader.take(reader.look()));
  ASSERT_TRUE(reader.give_back());
  ASSERT_EQ(mprotect(page, size, PROT_READ), 0);
  reader.wait();
  munmap(page, size);
}

}  // namespace
}  // namespace polyrail::rail
