// Reads and writes of every size and shape move the bytes that they name, and no others.
#include <algorithm>
#include <random>

#include "system/one_sided/bytes.h"
#include "system/one_sided/party.h"

namespace polyrail::test {
namespace {

// Stretches with gaps between them. Here each starts `skew` bytes later than at the target.
struct Stretch {
  std::size_t at;
  std::size_t size;
};
constexpr std::size_t skew = 3;

std::vector<Stretch> every_size() {
  std::vector<std::size_t> sizes{0, 1, 7, 8, 9};
  for (const std::size_t edge : {std::size_t{64}, std::size_t{256}, kib, 4 * kib, 8 * kib, 16 * kib,
                                 32 * kib, 64 * kib, 128 * kib, 256 * kib}) {
    sizes.insert(sizes.end(), {edge - 1, edge, edge + 1});
  }
  sizes.insert(sizes.end(), {mib, sanitized ? mib + 13 : large});
  std::vector<Stretch> stretches;
  std::size_t at = 0;
  for (const std::size_t size : sizes) {
    stretches.push_back({at, size});
    at += size + 37;
  }
  return stretches;
}

std::size_t extent(const std::vector<Stretch>& stretches) {
  std::size_t end = 0;
  for (const Stretch& each : stretches) end = std::max(end, each.at + each.size);
  return end;
}

// Of mixed sizes and in no order. Some are empty, and some are neighbours on both sides.
std::vector<Stretch> scattered(std::size_t count) {
  std::minstd_rand random(1);
  std::vector<Stretch> stretches;
  for (std::size_t at = 0; stretches.size() < count;) {
    const std::size_t size = random() % (stretches.size() % 200 == 7 ? 200 * kib : 300);
    stretches.push_back({at, size});
    at += size + (random() % 2 == 0 ? 0 : random() % 50);
  }
  std::shuffle(stretches.begin(), stretches.end() - static_cast<long>(count / 4), random);
  return stretches;
}

void expect_success(const Completion& done, Operation operation, std::size_t bytes, Party& me) {
  EXPECT_EQ(done.status, Status::ok) << bytes << " bytes";
  EXPECT_EQ(done.operation, operation);
  EXPECT_EQ(done.bytes, bytes);
  EXPECT_EQ(done.peer, me.peer);
  EXPECT_EQ(done.context, &me);
}

WAY_SUITE(Transfer, every_way());

TEST_P(Transfer, AWriteOfAnySizeChangesItsBytesAndNoOthers) {
  run([](Party& me, Other& owner) {
    const std::vector<Stretch> stretches = every_size();
    const std::size_t size = extent(stretches);
    const Target target = owner.expose(size, Access::write);
    Buffer model(size);
    std::uint64_t seed = 0;
    for (const Bytes source : {me.ordinary(size + skew), me.allocated(size + skew)}) {
      fill(source, ++seed);
      for (const Stretch& each : stretches) {
        const ConstBytes from = source.subspan(each.at + skew, each.size);
        const Request request = me.endpoint.write(from, target.remote, each.at, {.context = &me});
        expect_success(me.finish(request), Operation::write, each.size, me);
        copy(from, model, each.at);
      }
      EXPECT_TRUE(owner.equals(target.bytes, model));
      EXPECT_TRUE(holds(source, seed));
    }
  });
}

TEST_P(Transfer, AReadOfAnySizeFillsItsBufferAndNoMore) {
  run([](Party& me, Other& owner) {
    const std::vector<Stretch> stretches = every_size();
    const std::size_t size = extent(stretches);
    const Target target = owner.expose(size, Access::read);
    owner.fill(target.bytes, 1);
    const Buffer theirs = pattern(size, 1);
    Buffer model(size + skew);
    for (const Bytes destination : {me.ordinary(size + skew), me.allocated(size + skew)}) {
      for (const Stretch& each : stretches) {
        const Bytes into = destination.subspan(each.at + skew, each.size);
        const Request request = me.endpoint.read(into, target.remote, each.at, {.context = &me});
        expect_success(me.finish(request), Operation::read, each.size, me);
        copy(ConstBytes(theirs).subspan(each.at, each.size), model, each.at + skew);
      }
      EXPECT_TRUE(same(destination, model));
    }
    EXPECT_TRUE(owner.holds(target.bytes, 1));
  });
}

TEST_P(Transfer, ThousandsAtOnceInBothDirectionsEachCompleteOnce) {
  static constexpr std::size_t count = sanitized ? 600 : 3000;
  const auto write_and_read = [](Party& party, Remote remote) {
    const std::vector<Stretch> stretches = scattered(count);
    const std::size_t size = extent(stretches);
    const Bytes source = party.buffer(size, 1);
    const Bytes back = party.buffer(size);
    Buffer model(size);
    for (const bool writing : {true, false}) {
      std::vector<int> taken(count);
      for (std::size_t i = 0; i < count; ++i) {
        const auto [at, bytes] = stretches[i];
        const TransferOptions options{.context = &taken[i]};
        ASSERT_TRUE(writing ? party.endpoint.write(source.subspan(at, bytes), remote, at, options)
                            : party.endpoint.read(back.subspan(at, bytes), remote, at, options));
        copy(source.subspan(at, bytes), model, at);
      }
      for (std::size_t i = 0; i < count; ++i) {
        const Completion done = party.next();
        ASSERT_EQ(done.status, Status::ok);
        ASSERT_EQ(++*static_cast<int*>(done.context), 1);
      }
    }
    EXPECT_TRUE(same(back, model));
  };
  run([=](Party& me, Other& other) {
    const std::size_t size = extent(scattered(count));
    const Target theirs = other.expose(size);
    const Target ours = me.expose(me.buffer(size));
    other.start([=](Party& party) { write_and_read(party, party.import(ours)); });
    write_and_read(me, theirs.remote);
    other.join();
  });
}

TEST_P(Transfer, ABatchMovesEveryPieceAsOneOperation) {
  run([](Party& me, Other& owner) {
    const std::vector<Stretch> stretches = scattered(1500);  // more than one system call takes
    const std::size_t size = extent(stretches);
    const Target target = owner.expose(size);
    // Each list draws on two buffers, of which only one can be mapped.
    const std::array sources{me.ordinary(size), me.allocated(size)};
    const std::array backs{me.ordinary(size), me.allocated(size)};
    fill(sources[0], 1);
    fill(sources[1], 2);
    Buffer model(size);
    std::array back_models{Buffer(size), Buffer(size)};
    std::vector<WritePiece> writes;
    std::vector<ReadPiece> reads;
    std::size_t total = 0;
    for (const auto [at, bytes] : stretches) {
      const std::size_t which = (writes.size() / 5) % 2;
      writes.push_back({sources.at(which).subspan(at, bytes), at});
      reads.push_back({backs.at(1 - which).subspan(at, bytes), at});
      copy(writes.back().local, model, at);
      copy(writes.back().local, back_models.at(1 - which), at);
      total += bytes;
    }

    const Request write = me.endpoint.write_batch(writes, target.remote, {.context = &me});
    std::ranges::fill(writes, WritePiece{});
    expect_success(me.finish(write), Operation::write, total, me);
    EXPECT_TRUE(owner.equals(target.bytes, model));

    const Request read = me.endpoint.read_batch(reads, target.remote, {.context = &me});
    std::ranges::fill(reads, ReadPiece{});
    expect_success(me.finish(read), Operation::read, total, me);
    EXPECT_TRUE(same(backs[0], back_models[0]) && same(backs[1], back_models[1]));

    EXPECT_EQ(me.outcome(me.endpoint.write_batch({}, target.remote)), Status::ok);
    EXPECT_EQ(me.outcome(me.endpoint.read_batch({}, target.remote)), Status::ok);
  });
}

// Cuts `whole` in three at odd places, and lists the parts backwards. So an offset into a region of
// them is not an offset into `whole`.
std::array<Bytes, 3> parts_of(Bytes whole) {
  const std::size_t first = whole.size() / 3;
  const std::size_t second = whole.size() * 5 / 7;
  return {whole.subspan(second), whole.subspan(first, second - first), whole.first(first)};
}

// What `whole` has to be, for a region of its parts to hold `logical`.
Buffer laid_out(ConstBytes logical) {
  Buffer whole(logical.size());
  for (const Bytes part : parts_of(whole)) {
    copy(logical.first(part.size()), part);
    logical = logical.subspan(part.size());
  }
  return whole;
}

// A paged transfer whose pages do not overlap, and lie within `room` bytes on either side.
struct RandomPages {
  static constexpr std::size_t room = 400 * kib;

  RandomPages(unsigned seed, bool local_in_parts, bool remote_in_parts) : random(seed) {
    constexpr std::array<std::size_t, 9> sizes{1, 8, 100, 576, 4096, 5001, 16384, 32769, 70000};
    layout.page_bytes = sizes.at(seed % sizes.size());
    layout.layers = 1 + (random() % 3);
    slots = std::min<std::size_t>(1500, (room - kib) / layout.layers / (layout.page_bytes + 128));
    const std::size_t count = 1 + (random() % slots);
    layout.local = grid(local_in_parts);
    layout.remote = grid(remote_in_parts);
    const std::size_t run = random() % 2 == 0 ? 1 : 1 + (random() % slots);
    local = list(count, run);
    remote = list(count, random() % 4 == 0 ? 1 : run);
  }

  PageGrid grid(bool in_parts) {
    const std::size_t start = random() % 2 == 0 ? 0 : random() % kib;
    const std::size_t gap = random() % 2 == 0 ? 0 : random() % 64;
    const std::size_t stride = layout.page_bytes + gap;
    // Either each page has its layers together, or each layer its pages. Only in the first
    // way may a layer lie in several buffers.
    if (random() % 3 == 0 || (in_parts && layout.layers > 1))
      return {start, stride * layout.layers, stride};
    return {start, gap == 0 ? 0 : stride, (stride * slots) + gap};
  }

  // Shuffled runs of neighbours.
  std::vector<std::uint32_t> list(std::size_t count, std::size_t run) {
    std::vector<std::uint32_t> pages;
    for (const std::size_t first : shuffled_pages((slots / run) + 1, random() % 1000)) {
      for (std::size_t page = first * run; page < std::min(slots, (first + 1) * run); ++page) {
        pages.push_back(static_cast<std::uint32_t>(page));
      }
    }
    pages.resize(count);
    return pages;
  }

  std::mt19937 random;
  std::size_t slots = 0;
  PageLayout layout;
  std::vector<std::uint32_t> local;
  std::vector<std::uint32_t> remote;
};

TEST_P(Transfer, PagesMoveAsAPlainLoopWouldMoveThem) {
  run([](Party& me, Other& owner) {
    constexpr std::size_t room = RandomPages::room;
    const Target whole = owner.expose(room);
    const Target parted =
        owner.import(owner([=](Party& party) { return party.expose(parts_of(whole.bytes)); }));
    const Bytes local = me.buffer(room);
    const Region& region = *me.expose(parts_of(local), Access::none).region;

    // Each of the eight forms meets each of the nine page sizes within 72 seeds, which a route's
    // two ways share.
    const unsigned first = GetParam().polling ? 36 : 0;
    for (unsigned seed = first; seed < first + (sanitized ? 9 : 36); ++seed) {
      SCOPED_TRACE(testing::Message() << "seed " << seed);
      const bool writing = (seed & 1U) != 0;
      const bool from_region = (seed & 2U) != 0;
      const bool to_parts = (seed & 4U) != 0;
      RandomPages pages(seed, from_region, to_parts);
      const PageLayout& layout = pages.layout;
      Buffer ours = pattern(room, 2 * seed);
      Buffer theirs = pattern(room, (2 * seed) + 1);
      copy(from_region ? laid_out(ours) : ours, local);
      owner([=](Party&) {
        const Buffer contents = pattern(room, (2 * seed) + 1);
        copy(to_parts ? laid_out(contents) : contents, whole.bytes);
      });
      if (writing) {
        copy_pages(ours, layout.local, pages.local, theirs, layout.remote, pages.remote, layout);
      } else {
        copy_pages(theirs, layout.remote, pages.remote, ours, layout.local, pages.local, layout);
      }

      const auto post = [&](const auto& here) {
        const Remote remote = (to_parts ? parted : whole).remote;
        return writing ? me.endpoint.write_pages(here, pages.local, remote, pages.remote, layout,
                                                 {.context = &me})
                       : me.endpoint.read_pages(here, pages.local, remote, pages.remote, layout,
                                                {.context = &me});
      };
      const Request request = from_region ? post(region) : post(local);
      std::ranges::fill(pages.local, 0);
      std::ranges::fill(pages.remote, 0);
      expect_success(me.finish(request), writing ? Operation::write : Operation::read,
                     pages.local.size() * layout.layers * layout.page_bytes, me);
      ASSERT_TRUE(same(local, from_region ? laid_out(ours) : ours));
      ASSERT_TRUE(owner.equals(whole.bytes, to_parts ? laid_out(theirs) : theirs));
    }
  });
}

WAY_SUITE(ManyPages, each_route_once());

TEST_P(ManyPages, AHundredThousandShuffledAreOneOperation) {
  static constexpr std::size_t count = 100'000;
  static constexpr std::size_t page = sanitized ? 24 : 576;
  run([](Party& me, Other& owner) {
    const Target target = owner.expose(count * page);
    const Bytes local = me.buffer(count * page);
    const std::vector<std::uint32_t> ours = shuffled_pages(count, 1);
    const std::vector<std::uint32_t> theirs = shuffled_pages(count, 2);
    for (std::size_t i = 0; i < count; ++i) fill(local.subspan(ours[i] * page, page), theirs[i]);
    const auto numbered = [](ConstBytes bytes) {
      for (std::size_t i = 0; i < count; ++i) {
        if (!holds(bytes.subspan(i * page, page), i)) return false;
      }
      return true;
    };

    const Request write = me.endpoint.write_pages(local, ours, target.remote, theirs,
                                                  {.page_bytes = page}, {.context = &me});
    expect_success(me.finish(write), Operation::write, count * page, me);
    EXPECT_TRUE(owner([=](Party&) { return numbered(target.bytes); }));

    const Request read = me.endpoint.read_pages(local, ours, target.remote, ours,
                                                {.page_bytes = page}, {.context = &me});
    expect_success(me.finish(read), Operation::read, count * page, me);
    EXPECT_TRUE(numbered(local));
  });
}

}  // namespace
}  // namespace polyrail::test
