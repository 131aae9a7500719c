// Messages of any size and shape arrive whole and in order, and touch nothing else.
#include <sys/mman.h>

#include <random>

#include "support/path.h"

namespace polyrail::test {
namespace {

PATH_SUITE(Sizes, every_path);

std::vector<std::size_t> sizes_around_powers_of_two() {
  std::vector<std::size_t> sizes{0, 1, 2};
  for (std::size_t power = 4; power <= (sanitized ? 8 : 32) * mib; power *= 2) {
    sizes.insert(sizes.end(), {power - 1, power, power + 1});
  }
  return sizes;
}

// Every order of magnitude is as likely as any other.
std::vector<std::size_t> random_sizes(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<std::size_t> sizes(count);
  for (std::size_t& size : sizes) {
    const std::size_t limit = std::size_t{1} << (random() % 21);
    size = random() % limit;
  }
  return sizes;
}

// Cuts at random places, so that some parts are empty, and reverses the parts' order in memory.
template <typename Span>
std::vector<Span> cut(Buffer& buffer, std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<Span> parts;
  std::size_t left = buffer.size();
  for (; count > 1; --count) {
    const std::size_t size = random() % 5 == 0 ? 0 : random() % ((2 * left / (count + 1)) + 1);
    left -= size;
    parts.emplace_back(buffer.data() + left, size);
  }
  parts.emplace_back(buffer.data(), left);
  return parts;
}

// A buffer longer than 4 GiB in a few MiB of memory: its middle shows one file over and over. The
// file's length does not divide 2^32, so an offset that wraps lands on the wrong bytes.
class VastBuffer {
 public:
  static constexpr std::size_t period = 3 * mib;
  static constexpr std::size_t tail_start = 4095 * mib;
  static constexpr std::size_t size = (4099 * mib) + 7;

  VastBuffer() {
    constexpr int access = PROT_READ | PROT_WRITE;
    const Descriptor file(memfd_create("middle", MFD_CLOEXEC), "memfd_create");
    checked(ftruncate(file.get(), period), "ftruncate");
    void* const start =
        mmap(nullptr, size, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) checked(-1, "mmap");
    bytes_ = {static_cast<std::byte*>(start), size};
    for (std::size_t at = period; at < (sanitized ? 2 * period : tail_start); at += period) {
      constexpr int flags = MAP_SHARED | MAP_FIXED | MAP_POPULATE;
      if (mmap(&bytes_[at], period, access, flags, file.get(), 0) == MAP_FAILED)
        checked(-1, "mmap");
    }
  }
  ~VastBuffer() { munmap(bytes_.data(), size); }
  VastBuffer(const VastBuffer&) = delete;
  VastBuffer& operator=(const VastBuffer&) = delete;

  [[nodiscard]] Bytes all() const { return bytes_; }
  [[nodiscard]] Bytes head() const { return bytes_.first(period); }
  [[nodiscard]] Bytes middle() const { return bytes_.subspan(period, period); }
  [[nodiscard]] Bytes tail() const { return bytes_.subspan(tail_start); }

 private:
  Bytes bytes_;
};

TEST_P(Sizes, AroundEveryPowerOfTwoFillAWaitingReceiveAndNothingElse) {
  run(
      [](Side& side) {
        for (const std::size_t size : sizes_around_powers_of_two()) {
          side.meet();
          side.send(size, size);
        }
      },
      [](Side& side) {
        for (const std::size_t size : sizes_around_powers_of_two()) {
          Buffer buffer(3 + size + 64);
          const Bytes room = Bytes(buffer).subspan(3);
          const Request request = side.endpoint.receive(side.peer, size, room);
          side.meet();
          const Completion received = side.finish(request);
          ASSERT_EQ(received.status, Status::ok) << size;
          EXPECT_EQ(received.bytes, size);
          EXPECT_EQ(received.message_bytes, size);
          EXPECT_EQ(received.buffer, room.data());
          EXPECT_TRUE(holds(room.first(size), size)) << size;
          EXPECT_TRUE(blank(Bytes(buffer).first(3)) && blank(room.subspan(size))) << size;
        }
      });
}

TEST_P(Sizes, AroundEveryPowerOfTwoWaitForALateReceive) {
  run(
      [](Side& side) {
        for (const std::size_t size : sizes_around_powers_of_two()) side.send(size, size);
      },
      [](Side& side) {
        for (const std::size_t size : sizes_around_powers_of_two()) {
          ASSERT_EQ(side.arrival(size).bytes, size);
          side.receive(size, size);
        }
      });
}

TEST_P(Sizes, ARandomMixInBothDirectionsMatchesInTheOrderSent) {
  constexpr std::size_t count = sanitized ? 200 : 800;
  const auto exchange = [](unsigned ours, unsigned theirs) {
    return [=](Side& side) {
      std::vector<Buffer> out;
      std::vector<Buffer> in;
      for (const std::size_t size : random_sizes(count, ours))
        out.push_back(pattern(size, out.size()));
      for (const std::size_t size : random_sizes(count, theirs)) in.emplace_back(size);
      std::vector<Request> requests;
      for (std::size_t i = 0; i < count; ++i) {
        requests.push_back(side.endpoint.send(side.peer, ours, out[i]));
        requests.push_back(side.endpoint.receive(side.peer, theirs, in[i]));
      }
      for (std::size_t i = 0; i < count; ++i) {
        ASSERT_EQ(side.outcome(requests[2 * i]), Status::ok) << i;
        const Completion received = side.finish(requests[(2 * i) + 1]);
        ASSERT_EQ(received.status, Status::ok) << i;
        ASSERT_EQ(received.bytes, in[i].size()) << i;
        ASSERT_TRUE(holds(in[i], i)) << i;
      }
    };
  };
  run(exchange(1, 2), exchange(2, 1));
}

// A sanitizer would need shadow memory for every byte, so there the receiver takes only the start.
TEST_P(Sizes, PastFourGiB) {
  run(
      [](Side& side) {
        const VastBuffer buffer;
        fill(buffer.head(), 1);
        fill(buffer.middle(), 2);
        fill(buffer.tail(), 3);
        const Request request = side.endpoint.send(side.peer, 1, buffer.all());
        EXPECT_EQ(side.endpoint.wait(request, 4 * patience).status, Status::ok);
      },
      [](Side& side) {
        const VastBuffer buffer;
        const Bytes room = sanitized ? buffer.all().first(2 * VastBuffer::period) : buffer.all();
        const Request request = side.endpoint.receive(side.peer, 1, room);
        const Completion received = side.endpoint.wait(request, 4 * patience);
        EXPECT_EQ(received.status, sanitized ? Status::truncated : Status::ok);
        EXPECT_EQ(received.bytes, room.size());
        EXPECT_EQ(received.message_bytes, VastBuffer::size);
        EXPECT_TRUE(holds(buffer.head(), 1));
        EXPECT_TRUE(holds(buffer.middle(), 2));
        EXPECT_TRUE(sanitized || holds(buffer.tail(), 3));
      });
}

TEST_P(Sizes, ABufferThatIsTooSmallHoldsTheStartAndSaysTruncated) {
  struct Case {
    std::size_t message, room;
  };
  static constexpr std::array<Case, 7> cases{{{1, 0},
                                              {small, small - 1},
                                              {4 * kib, 9},
                                              {large, 0},
                                              {large, 9},
                                              {large, mib + 1},
                                              {large, large - 1}}};
  run(
      [](Side& side) {
        for (const bool posted_first : {true, false}) {
          for (const Case& each : cases) {
            if (posted_first) side.meet();
            const Buffer buffer = pattern(each.message, 1);
            EXPECT_EQ(side.outcome(side.endpoint.send(side.peer, 1, buffer)), Status::ok);
          }
        }
        side.send(2, large);
      },
      [](Side& side) {
        for (const bool posted_first : {true, false}) {
          for (const Case& each : cases) {
            SCOPED_TRACE(testing::Message() << each.message << " bytes into " << each.room);
            Buffer buffer(each.message);
            if (!posted_first) side.arrival(1);
            const Request request =
                side.endpoint.receive(side.peer, 1, Bytes(buffer).first(each.room));
            if (posted_first) side.meet();
            const Completion received = side.finish(request);
            EXPECT_EQ(received.status, Status::truncated);
            EXPECT_EQ(received.bytes, each.room);
            EXPECT_EQ(received.message_bytes, each.message);
            EXPECT_TRUE(holds(Bytes(buffer).first(each.room), 1));
            EXPECT_TRUE(blank(Bytes(buffer).subspan(each.room)));
          }
        }
        side.receive(2, large);
      });
}

TEST_P(Sizes, PartsAreGatheredAndScatteredWhereverTheyAreCut) {
  struct Case {
    std::size_t size, gathered, scattered;
  };
  std::vector<Case> cases;
  for (const std::size_t size : {std::size_t{0}, small, 5 * kib, 100 * kib, large}) {
    cases.insert(cases.end(),
                 {{size, 1, 7}, {size, 7, 1}, {size, 3, 5}, {size, max_parts, max_parts}});
  }
  run(
      [&](Side& side) {
        for (const Case& each : cases) {
          const Buffer whole = pattern(each.size, each.size);
          Buffer buffer(each.size);
          auto from = whole.begin();
          for (const Bytes part : cut<Bytes>(buffer, each.gathered, 1)) {
            std::copy_n(from, part.size(), part.begin());
            from += std::ssize(part);
          }
          // The list is gone before the send completes.
          const Request request =
              side.endpoint.send_parts(side.peer, 1, cut<ConstBytes>(buffer, each.gathered, 1));
          EXPECT_EQ(side.outcome(request), Status::ok);
        }
      },
      [&](Side& side) {
        for (const Case& each : cases) {
          Buffer buffer(each.size);
          const Request request =
              side.endpoint.receive_parts(side.peer, 1, cut<Bytes>(buffer, each.scattered, 2));
          const Completion received = side.finish(request);
          ASSERT_EQ(received.status, Status::ok);
          EXPECT_EQ(received.bytes, each.size);
          Buffer whole;
          for (const Bytes part : cut<Bytes>(buffer, each.scattered, 2)) {
            whole.insert(whole.end(), part.begin(), part.end());
          }
          EXPECT_TRUE(holds(whole, each.size))
              << each.size << " bytes, from " << each.gathered << " parts to " << each.scattered;
        }
      });
}

PATH_SUITE(Traffic, remote_paths);

TEST_P(Traffic, CountsPayloadOnTheRailThatCarriedIt) {
  const auto expect = [](Side& side, std::uint64_t sent, std::uint64_t received) {
    side.greet();
    const RailTraffic traffic = side.traffic(rail());
    EXPECT_EQ(traffic.links, 1U);
    EXPECT_EQ(traffic.bytes_sent, sent);
    EXPECT_EQ(traffic.bytes_received, received);
    EXPECT_EQ(traffic.bytes_direct, GetParam() == Path::shm_attach ? large : 0);
  };
  run(
      [&](Side& side) {
        side.send(1, small);
        side.send(2, large);
        expect(side, small + large, 0);
      },
      [&](Side& side) {
        side.receive(1, small);
        side.receive(2, large);
        expect(side, 0, small + large);
      });
}

}  // namespace
}  // namespace polyrail::test
