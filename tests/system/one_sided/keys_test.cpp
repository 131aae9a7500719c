// Access needs a live key, its rights and its bounds. A mistake gets its own status, moves no byte,
// and leaves the peer usable.
#include <algorithm>

#include "system/one_sided/party.h"

namespace polyrail::test {
namespace {

// Large enough for a direct copy wherever there is one.
constexpr std::size_t size = 256 * kib;

// Tries every form of the operations that `rights` allow, and expects `status` of each. If that is
// a failure, it expects that nothing was read.
void expect_of(Access rights, Party& me, Remote remote, Status status) {
  const auto has = [&](Access right) { return (rights | right) == rights; };
  Endpoint& endpoint = me.endpoint;
  const Bytes source = me.buffer(size, 1);
  const Bytes into = me.buffer(size);
  const std::vector<std::uint32_t> pages = shuffled_pages(4, 1);
  const PageLayout layout{.page_bytes = size / 4};
  const auto expect = [&](const char* form, Request request) {
    EXPECT_EQ(me.completion_of(request), status) << form;
  };
  if (has(Access::write)) {
    const std::array pieces{WritePiece{source.first(8), 0}, WritePiece{source.last(8), size - 8}};
    expect("an empty write", endpoint.write({}, remote, 0));
    expect("a small write", endpoint.write(source.first(8), remote, 0));
    expect("a large write", endpoint.write(source, remote, 0));
    expect("write_batch", endpoint.write_batch(pieces, remote));
    expect("write_pages", endpoint.write_pages(source, pages, remote, pages, layout));
  }
  if (has(Access::read)) {
    const std::array pieces{ReadPiece{into.first(8), 0}, ReadPiece{into.last(8), size - 8}};
    expect("a small read", endpoint.read(into.first(8), remote, 0));
    expect("a large read", endpoint.read(into, remote, 0));
    expect("read_batch", endpoint.read_batch(pieces, remote));
    expect("read_pages", endpoint.read_pages(into, pages, remote, pages, layout));
  }
  if (has(Access::atomic)) {
    expect("add", endpoint.atomic(remote, 0, {.operands = source.first(8)}));
    expect("load", endpoint.atomic(remote, 0, {.op = AtomicOp::load, .previous = into.first(8)}));
  }
  EXPECT_TRUE(status == Status::ok || blank(into));
}

// Every operation fails so, and `theirs` stays as it was.
void expect_refusal(Party& me, Other& owner, Remote remote, Bytes theirs, Status status) {
  owner.fill(theirs, 2);
  expect_of(Access::all, me, remote, status);
  owner.expect_usable();
  EXPECT_TRUE(owner.holds(theirs, 2));
}

WAY_SUITE(Keys, every_way());

TEST_P(Keys, OfARevokedRegionReachNothingWhetherUsedBeforeOrNot) {
  run([](Party& me, Other& owner) {
    const Target used = owner.expose(size);
    const Target unused = owner.expose(size);
    expect_of(Access::all, me, used.remote, Status::ok);
    owner.revoke(used);
    owner([=](Party&) { *unused.region = Region(); });
    // These may take the places that the two had.
    const std::array successors{owner.expose(size), owner.expose(size)};
    expect_refusal(me, owner, used.remote, used.bytes, Status::revoked);
    expect_refusal(me, owner, unused.remote, unused.bytes, Status::revoked);
    expect_refusal(me, owner, me.import(used), used.bytes, Status::revoked);
    for (const Target& each : successors) EXPECT_TRUE(owner.blank(each.bytes));
  });
}

TEST_P(Keys, AreStaleOnceTheirIdNamesAnotherRegion) {
  run([](Party& me, Other& owner) {
    const Target old = owner.expose_and_use(size, {.id = 7});
    owner.revoke(old);
    const Target again = owner.import(
        owner([=](Party& party) { return party.expose(old.bytes, Access::all, {.id = 7}); }));
    expect_refusal(me, owner, old.remote, old.bytes, Status::stale_key);
    expect_of(Access::all, me, again.remote, Status::ok);
    expect_refusal(me, owner, me.import(old), old.bytes, Status::stale_key);
  });
}

TEST_P(Keys, OfAnotherContextAreForeignEvenWithTheSameId) {
  run([&](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(size, {.id = 7});
    Holdings stranger(config, route());
    for (const RegionOptions& options : {RegionOptions{.id = 7}, RegionOptions{}}) {
      const Target foreign = stranger.expose(stranger.buffer(size), Access::all, options);
      expect_refusal(me, owner, me.import(foreign), target.bytes, Status::foreign_key);
      EXPECT_TRUE(blank(foreign.bytes));
    }
  });
}

TEST_P(Keys, AnIdAloneReachesWhicheverRegionHasItNow) {
  run([](Party& me, Other& owner) {
    constexpr std::uint64_t id = UINT64_MAX - 1;
    const Remote remote = me.endpoint.import(me.peer, id);
    expect_of(Access::all, me, remote, Status::unknown_region);
    const Target old = owner.expose(size, Access::all, {.id = id});
    EXPECT_EQ(old.id, id);
    expect_of(Access::all, me, remote, Status::ok);

    // The initiator does not see the gap, and the new region is larger and has fewer rights.
    owner.revoke(old);
    owner.fill(old.bytes, 2);
    const Target next = owner.expose(2 * size, Access::write, {.id = id});
    const Bytes source = me.buffer(2 * size, 3);
    EXPECT_EQ(me.outcome(me.endpoint.write(source.first(size), remote, 0)), Status::ok);
    EXPECT_TRUE(owner.holds(next.bytes.first(size), 3));
    EXPECT_EQ(me.outcome(me.endpoint.write(source, remote, 0)), Status::ok);
    EXPECT_TRUE(owner.holds(next.bytes, 3));
    expect_of(Access::read | Access::atomic, me, remote, Status::access_denied);
    EXPECT_TRUE(owner.holds(old.bytes, 2));

    owner.revoke(next);
    expect_refusal(me, owner, remote, next.bytes, Status::unknown_region);
  });
}

TEST_P(Keys, ReleasingOneEndsItsUseButNotWhatWasPosted) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose(size);
    const Remote twin = me.import(target);
    const Bytes source = me.buffer(size, 1);
    const Request posted = me.endpoint.write(source, target.remote, 0);
    EXPECT_EQ(me.endpoint.release(target.remote), Status::ok);
    const Target successor = owner.expose(size);
    EXPECT_EQ(me.outcome(posted), Status::ok);
    EXPECT_TRUE(owner.holds(target.bytes, 1));

    EXPECT_EQ(me.endpoint.write(source, target.remote, 0).status, Status::unknown_region);
    EXPECT_EQ(me.endpoint.release(target.remote), Status::unknown_region);
    EXPECT_EQ(me.outcome(me.endpoint.write(source, twin, 0)), Status::ok);
    EXPECT_TRUE(owner.blank(successor.bytes));
  });
}

WAY_SUITE(ForeignKey, idle({Route::mapped}));

// Each is its context's first allocation, so the two keys name the same place.
TEST_P(ForeignKey, TriedFirstDoesNotSpoilTheMappingOfTheRealMemory) {
  run([&](Party& me, Other& owner) {
    const Target target = owner.expose(size);
    Holdings stranger(config, route());
    const Remote foreign = me.import(stranger.expose(stranger.buffer(size / 2)));
    const Bytes source = me.buffer(size, 1);
    EXPECT_EQ(me.outcome(me.endpoint.write(source.first(8), foreign, 0)), Status::foreign_key);
    EXPECT_EQ(me.outcome(me.endpoint.write(source, target.remote, 0)), Status::ok);
    EXPECT_EQ(me.endpoint.path(target.remote, Operation::write, size).method, "mapped");
    EXPECT_TRUE(owner.holds(target.bytes, 1));
  });
}

// A position that overflows is wrong for any region, so it may be refused when it is posted.
void expect_out_of_bounds(Party& me, Request request, bool overflows) {
  EXPECT_EQ(overflows ? me.outcome(request) : me.completion_of(request), Status::out_of_bounds);
}

WAY_SUITE(BadAccess, every_way());

TEST_P(BadAccess, EachRightAllowsItsOwnOperationsAndNoOthers) {
  run([](Party& me, Other& owner) {
    using enum Access;
    for (const auto& [given, missing] :
         {std::pair{none, all}, std::pair{read, write | atomic}, std::pair{write, read | atomic},
          std::pair{atomic, read_write}}) {
      SCOPED_TRACE(testing::Message() << "rights " << static_cast<int>(given));
      const Target target = owner.expose(size, given);
      expect_of(given, me, target.remote, Status::ok);
      owner.fill(target.bytes, 2);
      expect_of(missing, me, target.remote, Status::access_denied);
      expect_of(missing, me, me.endpoint.import(me.peer, target.id), Status::access_denied);
      EXPECT_TRUE(owner.holds(target.bytes, 2));
    }
    owner.expect_usable();
  });
}

TEST_P(BadAccess, OneByteOutOfBoundsStopsTheWholeOperation) {
  run([](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose(size);
    owner.fill(target.bytes, 2);
    const Bytes source = me.buffer(size + 1, 1);
    const Bytes into = me.buffer(size + 1);

    for (const Remote remote : {target.remote, endpoint.import(me.peer, target.id)}) {
      using Stretch = std::pair<std::uint64_t, std::size_t>;
      for (const auto& [at, bytes] :
           {Stretch{size, 1}, Stretch{size - 7, 8}, Stretch{size - 8, 16}, Stretch{1, size},
            Stretch{0, size + 1}, Stretch{UINT64_MAX, 2}, Stretch{UINT64_MAX - 7, 16},
            Stretch{0 - (size / 2), size}, Stretch{1ULL << 32U, 8}, Stretch{1ULL << 63U, 16}}) {
        SCOPED_TRACE(testing::Message() << bytes << " bytes at " << at);
        const std::array writes{WritePiece{source.first(size), 0},
                                WritePiece{source.first(bytes), at}};
        const std::array reads{ReadPiece{into.first(size), 0}, ReadPiece{into.first(bytes), at}};
        std::vector requests{endpoint.write(source.first(bytes), remote, at),
                             endpoint.read(into.first(bytes), remote, at),
                             endpoint.write_batch(writes, remote),
                             endpoint.read_batch(reads, remote)};
        if (bytes == 16)
          requests.push_back(endpoint.atomic(remote, at, {.operands = source.first(16)}));
        for (const Request request : requests) expect_out_of_bounds(me, request, at + bytes < at);
      }
    }
    owner.expect_usable();
    EXPECT_TRUE(owner.holds(target.bytes, 2));
    EXPECT_TRUE(blank(into));
  });
}

TEST_P(BadAccess, OnePageOutOfBoundsOnEitherSideStopsTheWholeOperation) {
  struct Case {
    const char* name;
    std::uint32_t last_page;
    PageGrid grid;
    std::size_t layers = 1;
  };
  run([](Party& me, Other& owner) {
    const Target target = owner.expose(size);
    owner.fill(target.bytes, 2);
    const Bytes local = me.buffer(size, 1);
    const Region& region = *me.expose(local, Access::none).region;

    // The small pages take many frames, and the bad one comes last.
    for (const std::size_t page : {std::size_t{sanitized ? 256 : 8}, size / 4}) {
      const auto count = static_cast<std::uint32_t>(size / page);
      for (const Case& bad : {
               Case{"the next page", count, {}},
               Case{"the highest page", UINT32_MAX, {}},
               Case{"a late start", count - 1, {.start = 1}},
               Case{"a start that wraps", count - 1, {.start = 0 - page}},
               Case{"a wide stride", count - 1, {.page_stride = page + 1}},
               Case{"a stride that wraps", count - 1, {.page_stride = 1ULL << 63U}},
               Case{"a further layer", count - 1, {.layer_stride = 1}, 2},
               Case{"a layer that wraps", count - 1, {.layer_stride = UINT64_MAX}, 2},
           }) {
        SCOPED_TRACE(testing::Message() << bad.name << ", in pages of " << page);
        const std::vector<std::uint32_t> good = first_pages(count);
        std::vector<std::uint32_t> pages = good;
        pages.back() = bad.last_page;
        // On the good side, two layers of overlapping pages fit.
        const PageGrid fits{.page_stride = page / 2, .layer_stride = page};
        const PageLayout there{page, bad.layers, fits, bad.grid};
        const PageLayout here{page, bad.layers, bad.grid, fits};
        Endpoint& endpoint = me.endpoint;
        const Remote remote = target.remote;
        for (const Request request : {endpoint.write_pages(local, good, remote, pages, there),
                                      endpoint.read_pages(local, good, remote, pages, there)}) {
          expect_out_of_bounds(me, request, std::string_view(bad.name).ends_with("wraps"));
        }
        for (const Request request : {endpoint.write_pages(local, pages, remote, good, here),
                                      endpoint.write_pages(region, pages, remote, good, here),
                                      endpoint.read_pages(local, pages, remote, good, here),
                                      endpoint.read_pages(region, pages, remote, good, here)}) {
          EXPECT_EQ(request.status, Status::out_of_bounds);
        }
      }
    }
    owner.expect_usable();
    EXPECT_TRUE(owner.holds(target.bytes, 2));
    EXPECT_TRUE(holds(local, 1));
  });
}

}  // namespace
}  // namespace polyrail::test
