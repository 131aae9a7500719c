// Bad arguments are refused when they are given, and the longest lists and queues are taken.
#include <algorithm>

#include "system/one_sided/party.h"

namespace polyrail::test {
namespace {

constexpr std::size_t size = 256 * kib;

// These are settled before any rail has a part.
WAY_SUITE(Arguments, idle({Route::automatic}));

TEST_P(Arguments, PackingAKeyIntoAShortBufferGivesTheSizeNeeded) {
  run([](Party& me, Other&) {
    const Region& region = *me.expose(me.buffer(size)).region;
    const Buffer key = region.key();
    EXPECT_EQ(region.pack_key({}), key.size());
    Buffer out = pattern(key.size() + 1, 1);
    EXPECT_EQ(region.pack_key(Bytes(out).first(key.size() - 1)), key.size());
    EXPECT_TRUE(holds(out, 1));
    EXPECT_EQ(region.pack_key(Bytes(out).first(key.size())), key.size());
    EXPECT_TRUE(std::ranges::equal(key, Bytes(out).first(key.size())));
    EXPECT_EQ(out.back(), pattern(out.size(), 1).back());
  });
}

TEST_P(Arguments, AKeyWithAnyByteDamagedOrMissingIsRefused) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose(size);
    const auto import = [&](const Buffer& key) {
      return thrown_by([&] { me.endpoint.import(me.peer, key); });
    };
    const ConstBytes key = target.key.bytes();
    for (std::size_t i = 0; i < key.size(); ++i) {
      for (const std::byte bits : {std::byte{0x01}, std::byte{0x80}, std::byte{0xff}}) {
        Buffer damaged(key.begin(), key.end());
        damaged[i] ^= bits;
        EXPECT_EQ(import(damaged), Status::damaged_key) << "at byte " << i;
      }
      EXPECT_EQ(import({key.data(), key.data() + i}), Status::damaged_key) << i << " bytes";
    }
    EXPECT_EQ(import(Buffer(key.size())), Status::damaged_key);
    const ConstBytes address = me.peer_address.bytes();
    EXPECT_EQ(import({address.begin(), address.end()}), Status::damaged_key);
    EXPECT_EQ(me.outcome(me.endpoint.write(me.buffer(size, 1), target.remote, 0)), Status::ok);
    EXPECT_TRUE(owner.holds(target.bytes, 1));
  });
}

TEST_P(Arguments, ExposingRefusesWhatCannotBeARegion) {
  run([](Party& me, Other&) {
    const Bytes bytes = me.buffer(size);
    const auto expose = [&](const std::vector<Bytes>& buffers, const RegionOptions& options = {}) {
      return thrown_by([&] { std::ignore = me.context.expose(buffers, Access::all, options); });
    };
    EXPECT_EQ(expose(std::vector(max_parts + 1, bytes)), Status::invalid_argument);
    EXPECT_EQ(expose({Bytes(static_cast<std::byte*>(nullptr), 8)}), Status::invalid_argument);
    EXPECT_EQ(expose({bytes.first(9), bytes.subspan(8)}, {.addressing = Addressing::address}),
              Status::invalid_argument);
    EXPECT_EQ(expose({bytes.first(9), bytes.subspan(8)}), Status::ok);

    Region holder = me.context.expose(bytes, Access::all, {.id = 7});
    EXPECT_EQ(expose({bytes}, {.id = 7}), Status::invalid_argument);
    EXPECT_EQ(holder.revoke(patience), Status::ok);
    EXPECT_EQ(holder.revoke(patience), Status::ok);
    EXPECT_EQ(expose({bytes}, {.id = 7}), Status::ok);
    EXPECT_NE(me.expose(bytes).id, me.expose(bytes).id);
    EXPECT_EQ(thrown_by([&] { std::ignore = me.context.allocate(SIZE_MAX); }),
              Status::out_of_resources);
  });
}

TEST_P(Arguments, AnEmptyRegionOrMemoryHasNothing) {
  run([](Party& me, Other&) {
    Region region;
    EXPECT_EQ(region.id(), 0U);
    EXPECT_TRUE(region.key().empty());
    EXPECT_EQ(region.pack_key({}), 0U);
    EXPECT_EQ(region.counts().writes, 0U);
    EXPECT_EQ(region.revoke(0s), Status::ok);
    EXPECT_EQ(me.endpoint.revoke(region).status, Status::invalid_argument);
    EXPECT_TRUE(Memory().bytes().empty());
  });
}

TEST_P(Arguments, ALocalMistakeIsRefusedWhenPosted) {
  run([&](Party& me, Other& owner) {
    Endpoint& endpoint = me.endpoint;
    const Target target = owner.expose(size);
    const Remote remote = target.remote;
    const Bytes bytes = me.buffer(size, 1);
    const Bytes null(static_cast<std::byte*>(nullptr), 8);
    const std::vector<std::uint32_t> two = first_pages(2);
    const std::vector<std::uint32_t> too_many(max_pieces + 1);
    Holdings stranger(config, route());
    Region& foreign = *stranger.expose(stranger.buffer(size)).region;
    const PageLayout layout{.page_bytes = 8};
    const auto atomic = [&](const Atomic& what) { return endpoint.atomic(remote, 0, what); };
    const Bytes word = bytes.first(8);
    using enum AtomicOp;

    int number = 0;
    for (const Request request : {
             endpoint.write(null, remote, 0),
             endpoint.read(null, remote, 0),
             endpoint.write_batch(std::array{WritePiece{word, 0}, WritePiece{null, 8}}, remote),
             endpoint.write_pages(bytes, two, remote, first_pages(3), layout),
             endpoint.read_pages(bytes, first_pages(3), remote, two, layout),
             endpoint.write_pages(bytes, two, remote, two, {.page_bytes = 0}),
             endpoint.write_pages(bytes, too_many, remote, too_many, layout),
             endpoint.write_pages(bytes, two, remote, two,
                                  {.page_bytes = 1, .layers = (8 * max_pieces) + 1}),
             endpoint.write_pages(Region(), two, remote, two, layout),
             endpoint.write_pages(foreign, two, remote, two, layout),
             endpoint.revoke(foreign),
             endpoint.notify(me.peer, 1, {.notify = 2}),
             atomic({.operands = bytes.first(12)}),
             atomic({.operands = bytes.first(max_atomic_bytes + 8)}),
             atomic({.operands = word, .previous = bytes.last(16)}),
             atomic({.operands = word, .expected = word}),
             atomic({.op = compare_swap, .operands = word}),
             atomic({.op = load, .operands = word, .previous = bytes.last(8)}),
             atomic({.op = bit_or, .type = AtomicType::float64, .operands = word}),
             atomic({.op = bit_and, .type = AtomicType::float32, .operands = word}),
         }) {
      EXPECT_EQ(request.status, Status::invalid_argument) << "in case " << number;
      ++number;
    }

    const Peer nobody{.index = 1000};
    EXPECT_EQ(thrown_by([&] { endpoint.import(nobody, target.key.bytes()); }),
              Status::unknown_peer);
    EXPECT_EQ(thrown_by([&] { endpoint.import(any_peer, target.id); }), Status::unknown_peer);
    EXPECT_EQ(endpoint.notify(nobody, 1).status, Status::unknown_peer);
    EXPECT_EQ(endpoint.flush(nobody).status, Status::unknown_peer);
    EXPECT_EQ(endpoint.write(word, Remote{}, 0).status, Status::unknown_region);
    EXPECT_EQ(endpoint.write(word, Remote{UINT64_MAX}, 0).status, Status::unknown_region);

    EXPECT_EQ(me.outcome(endpoint.flush(any_peer)), Status::ok);
    EXPECT_TRUE(me.idle());
    EXPECT_TRUE(owner.blank(target.bytes));
    EXPECT_TRUE(holds(bytes, 1));
  });
}

WAY_SUITE(Limits, idle({Route::tcp}));

TEST_P(Limits, AStoppedTargetPushesBackAndThenGetsEveryOperation) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose_and_use(8);
    owner.process->stop();
    const auto add = [&] {
      return me.endpoint.atomic(target.remote, 0, AtomicOp::add, 1UL, nullptr, {.silent = true});
    };
    constexpr std::uint64_t limit = 65'536;
    for (std::uint64_t i = 0; i < limit; ++i) ASSERT_TRUE(add());
    EXPECT_EQ(add().status, Status::busy);
    owner.process->resume();
    me.poll_until("room", [&] { return add().status == Status::ok; });
    me.poll_until("the end", [&] { return me.peer_traffic().unfinished == 0; });
    std::uint64_t sum = 0;
    EXPECT_EQ(me.outcome(me.endpoint.atomic(target.remote, 0, AtomicOp::load, sum, &sum)),
              Status::ok);
    EXPECT_EQ(sum, limit + 1);
  });
}

TEST_P(Limits, TheLongestListsAreTaken) {
  run([](Party& me, Other& owner) {
    const Target target = owner.expose(max_pieces);
    const Bytes source = me.buffer(max_pieces, 1);
    const std::vector<std::uint32_t> pages = first_pages(sanitized ? 100'000 : max_pieces);
    EXPECT_EQ(
        me.outcome(me.endpoint.write_pages(source, pages, target.remote, pages, {.page_bytes = 1})),
        Status::ok);
    EXPECT_TRUE(owner.holds(target.bytes.first(pages.size()), 1));
    if (!sanitized) {
      const std::vector<WritePiece> pieces(max_pieces + 1);
      EXPECT_EQ(me.endpoint.write_batch(pieces, target.remote).status, Status::invalid_argument);
    }
  });
}

}  // namespace
}  // namespace polyrail::test
