// Writes, reads, batches and pages with either side on the GPU, over every way.
#include <algorithm>
#include <cstring>
#include <optional>
#include <random>

#include "system/gpu/scene.h"

namespace polyrail::test {
namespace {

VIA_SUITE(GpuOneSided, every_via);

struct Move {
  std::size_t ours;
  std::size_t theirs;
  std::size_t size;
};

// Posts the write and then the read, and holds every byte of both buffers to the same moves made
// on the host.
void expect_moves(Party& me, Other& other, Bytes ours, const Target& target,
                  const std::vector<Move>& moves,
                  const std::function<Request(bool writing)>& post) {
  for (const bool writing : {true, false}) {
    Buffer here = pattern(ours.size(), 1);
    Buffer there = pattern(target.bytes.size(), 2);
    gpu().put(ours, here);
    fill_at(other, target.bytes, 2);
    for (const Move& move : moves) {
      std::copy_n(writing ? &here[move.ours] : &there[move.theirs], move.size,
                  writing ? &there[move.theirs] : &here[move.ours]);
    }
    EXPECT_EQ(me.outcome(post(writing)), Status::ok);
    EXPECT_EQ(digest(gpu().get(ours)), digest(here))
        << (writing ? "after the write" : "after the read");
    EXPECT_TRUE(equals_at(other, target.bytes, there)) << (writing ? "write" : "read");
  }
}

TEST_P(GpuOneSided, WritesAndReadsMoveJustTheirBytes) {
  run([](Party& me, Other& other) {
    for (const Places places : either_side) {
      for (const std::size_t size : {1UL, 5000UL, medium, large}) {
        SCOPED_TRACE(testing::PrintToString(places) + ", size " + std::to_string(size));
        const Bytes ours = gpu().buffer(places.ours, size + 20);
        const Target target = expose_at(other, buffer_at(other, places.theirs, size + 20));
        expect_moves(me, other, ours, target, {{3, 17, size}}, [&](bool writing) {
          return writing ? me.endpoint.write(ours.subspan(3, size), target.remote, 17)
                         : me.endpoint.read(ours.subspan(3, size), target.remote, 17);
        });
      }
      const bool both_on_gpu = places.ours != Place::host && places.theirs != Place::host;
      if (both_on_gpu) {
        EXPECT_EQ(bytes_over_ipc(me) >= 2 * large, is_direct());
      }
    }
  });
}

TEST_P(GpuOneSided, BatchesMoveEachPiece) {
  run([](Party& me, Other& other) {
    std::minstd_rand random(1);
    for (const Places places : either_side) {
      for (const std::size_t count : {3, 60}) {
        SCOPED_TRACE(testing::PrintToString(places) + ", " + std::to_string(count) + " pieces");
        constexpr std::size_t room = 3000;
        const Bytes ours = gpu().buffer(places.ours, count * room);
        const Target target = expose_at(other, buffer_at(other, places.theirs, count * room));
        std::vector<Move> moves;
        std::vector<WritePiece> writes;
        std::vector<ReadPiece> reads;
        for (const std::size_t slot : shuffled_pages(count, 2)) {
          const Move move{(moves.size() * room) + (random() % 32), (slot * room) + (random() % 32),
                          random() % (room - 32)};
          moves.push_back(move);
          writes.push_back({ours.subspan(move.ours, move.size), move.theirs});
          reads.push_back({ours.subspan(move.ours, move.size), move.theirs});
        }
        expect_moves(me, other, ours, target, moves, [&](bool writing) {
          return writing ? me.endpoint.write_batch(writes, target.remote)
                         : me.endpoint.read_batch(reads, target.remote);
        });
      }
    }
  });
}

// Allocations that lie end to end look like one buffer, but no one copy may span them.
TEST_P(GpuOneSided, ABatchAndARegionMayEachSpanAllocationsOfSeveralKinds) {
  run([](Party& me, Other& other) {
    constexpr std::size_t size = 32 * kib;
    const std::array theirs = other([](Party&) {
      return std::array{gpu().allocation(size, 0), gpu().allocation(size, 0),
                        gpu().buffer(Place::segments, size), gpu().buffer(Place::host, size)};
    });
    const std::array ours{gpu().allocation(size, 1), gpu().allocation(size, 2),
                          gpu().patterned(Place::host, size, 3),
                          gpu().patterned(Place::segments, size, 4)};
    for (const std::size_t count : {2, 4}) {
      const Target target =
          other.import(other([=](Party& it) { return it.expose(std::span(theirs).first(count)); }));
      std::vector<WritePiece> pieces;
      Buffer expected;
      for (std::size_t i = 0; i < count; ++i) {
        fill_at(other, theirs[i], 0);
        pieces.push_back({ours[i], i * size});
        std::ranges::copy(pattern(size, i + 1), std::back_inserter(expected));
      }
      EXPECT_EQ(me.outcome(me.endpoint.write_batch(pieces, target.remote)), Status::ok);
      for (std::size_t i = 0; i < count; ++i) EXPECT_TRUE(holds_at(other, theirs[i], i + 1));
      const Bytes back = gpu().buffer(Place::device, count * size);
      EXPECT_EQ(me.outcome(me.endpoint.read(back, target.remote, 0)), Status::ok);
      EXPECT_EQ(digest(gpu().get(back)), digest(expected));
    }
  });
}

// The alignments are those at which the kernel changes its width.
TEST_P(GpuOneSided, PagesOfAnyLayoutLandWhereTheListsSay) {
  run([](Party& me, Other& other) {
    std::minstd_rand random(2);
    for (const Places places : either_side) {
      for (const std::size_t alignment : {16, 4, 1}) {
        const auto some = [&](std::size_t most) { return random() % most / alignment * alignment; };
        const std::size_t count = 8 + (random() % 12);
        PageLayout layout{.page_bytes = 1 + (random() % 5000), .layers = 1 + (random() % 3)};
        const auto lay_out = [&](PageGrid& grid) {
          grid.start = some(64);
          grid.page_stride =
              ((layout.page_bytes + alignment - 1) / alignment * alignment) + some(40);
          grid.layer_stride = (2 * count * grid.page_stride) + some(100);
          return grid.start + (layout.layers * grid.layer_stride);
        };
        const Bytes ours = gpu().buffer(places.ours, lay_out(layout.local));
        const Target target =
            expose_at(other, buffer_at(other, places.theirs, lay_out(layout.remote)));
        auto here = shuffled_pages(2 * count, random());
        auto there = shuffled_pages(2 * count, random());
        here.resize(count);
        there.resize(count);
        std::vector<Move> moves;
        const auto start = [](const PageGrid& grid, std::size_t layer, std::size_t number) {
          return grid.start + (layer * grid.layer_stride) + (number * grid.page_stride);
        };
        for (std::size_t i = 0; i < count * layout.layers; ++i) {
          moves.push_back({start(layout.local, i / count, here[i % count]),
                           start(layout.remote, i / count, there[i % count]), layout.page_bytes});
        }
        SCOPED_TRACE(testing::PrintToString(places) + ", alignment " + std::to_string(alignment));
        expect_moves(me, other, ours, target, moves, [&](bool writing) {
          return writing ? me.endpoint.write_pages(ours, here, target.remote, there, layout)
                         : me.endpoint.read_pages(ours, here, target.remote, there, layout);
        });
      }
    }
  });
}

// Many pages, few large ones, and pages in order, which merge.
TEST_P(GpuOneSided, PagesMoveFromARegionToOneNamedByAddress) {
  run([](Party& me, Other& other) {
    for (const auto& [size, count, shuffled] :
         {std::tuple{64UL, 3000UL, true}, {300 * kib, 7UL, true}, {4 * kib, 100UL, false}}) {
      const Target ours = me.expose(gpu().buffer(Place::device, size * count), Access::none);
      const Target target = expose_at(other, buffer_at(other, Place::device, size * count),
                                      {.addressing = Addressing::address});
      const auto here = shuffled ? shuffled_pages(count, 1) : first_pages(count);
      const auto there = shuffled ? shuffled_pages(count, 5) : first_pages(count);
      const PageLayout layout{.page_bytes = size, .remote = {.start = address_of(target.bytes)}};
      std::vector<Move> moves;
      for (std::size_t i = 0; i < count; ++i)
        moves.push_back({here[i] * size, there[i] * size, size});
      expect_moves(me, other, ours.bytes, target, moves, [&](bool writing) {
        return writing ? me.endpoint.write_pages(*ours.region, here, target.remote, there, layout)
                       : me.endpoint.read_pages(*ours.region, here, target.remote, there, layout);
      });
    }
  });
}

TEST_P(GpuOneSided, PagesTakeALaunchAndNotACopyEach) {
  run([](Party& me, Other& other) {
    constexpr std::size_t count = 2000;
    const auto calls = [](Party&) {
      return std::array{cuda::controls().calls("cuLaunchKernel"),
                        cuda::controls().calls("cuMemcpyAsync")};
    };
    const Bytes ours = gpu().buffer(Place::device, count * 128);
    const Target target = expose_at(other, buffer_at(other, Place::device, count * 128));
    const auto before = calls(me);
    const auto before_there = other(calls);
    EXPECT_EQ(me.outcome(me.endpoint.write_pages(ours, shuffled_pages(count, 1), target.remote,
                                                 shuffled_pages(count, 2), {.page_bytes = 128})),
              Status::ok);
    EXPECT_GE(calls(me)[0], 1U);
    EXPECT_LE(calls(me)[0], is_direct() ? 1U : 20U);
    EXPECT_LE(calls(me)[1] - before[1], 20U);
    EXPECT_LE(other(calls)[1] - before_there[1], 20U);
  });
}

// The first waits for its handle, the second starts at once, and the third waits for a stream.
TEST_P(GpuOneSided, ListsOfPagesMayChangeOnceTheCallHasReturned) {
  run([](Party& me, Other& other) {
    constexpr std::size_t count = 40'000;  // more than one launch takes
    const Bytes ours = gpu().patterned(Place::device, count * 4, 1);
    const Target target = expose_at(other, buffer_at(other, Place::device, count * 4));
    const Buffer source = pattern(count * 4, 1);
    for (const std::uint64_t seed : {1, 3, 5}) {
      std::vector<std::uint32_t> from = shuffled_pages(count, seed);
      std::vector<std::uint32_t> to = shuffled_pages(count, seed + 1);
      Buffer expected(source.size());
      for (std::size_t i = 0; i < count; ++i)
        std::memcpy(&expected[to[i] * 4UL], &source[from[i] * 4UL], 4);
      std::optional<Gate> gate;
      if (seed == 5) gate.emplace(gpu().new_stream());
      const Request write =
          me.endpoint.write_pages(ours, from, target.remote, to, {.page_bytes = 4},
                                  {.after = gate ? gate->stream() : CudaStream()});
      std::ranges::fill(from, 0);
      std::ranges::fill(to, 0);
      gate.reset();
      EXPECT_EQ(me.outcome(write), Status::ok);
      EXPECT_TRUE(equals_at(other, target.bytes, expected)) << seed;
    }
  });
}

TEST_P(GpuOneSided, BoundsAndRightsHoldAndAtomicsAreRefused) {
  run([](Party& me, Other& other) {
    const Bytes ours = gpu().patterned(Place::device, medium, 1);
    const Bytes theirs = buffer_at(other, Place::device, medium);
    const auto expose = [&](Access access) {
      return other.import(other([=](Party& it) { return it.expose(theirs, access); }));
    };
    const Target all = expose(Access::all);
    EXPECT_EQ(me.outcome(me.endpoint.write(ours, all.remote, 1)), Status::out_of_bounds);
    EXPECT_EQ(me.outcome(me.endpoint.write(ours, expose(Access::read).remote, 0)),
              Status::access_denied);
    EXPECT_EQ(me.outcome(me.endpoint.atomic(all.remote, 0, AtomicOp::add, 1)), Status::unsupported);
    EXPECT_EQ(me.outcome(me.endpoint.atomic(other.expose(8).remote, 0,
                                            {.op = AtomicOp::add, .operands = ours.first(8)})),
              Status::unsupported);
    other.revoke(all);
    EXPECT_EQ(me.outcome(me.endpoint.write(ours, all.remote, 0)), Status::revoked);
    EXPECT_TRUE(blank_at(other, theirs));
  });
}

}  // namespace
}  // namespace polyrail::test
