// Regions of several buffers, and regions that several endpoints serve.
#include "system/one_sided/bytes.h"
#include "system/one_sided/party.h"

namespace polyrail::test {
namespace {

struct Stretch {
  std::size_t at;
  std::size_t size;
};

WAY_SUITE(Regions, every_way());

TEST_P(Regions, ByOffsetHaveTheirBuffersEndToEnd) {
  static constexpr std::array<std::size_t, 5> sizes{5, 300 * kib, 1, 4 * kib, (200 * kib) + 1};
  static constexpr std::size_t total = 504 * kib + 7;
  run([](Party& me, Other& owner) {
    const auto buffers = owner([](Party& party) {
      // One is ordinary on every route, so that a region may be only partly mapped.
      return std::array{party.buffer(sizes[0]), party.buffer(sizes[1]), party.buffer(sizes[2]),
                        party.ordinary(sizes[3]), party.buffer(sizes[4])};
    });
    const Target target = owner.import(owner([=](Party& party) { return party.expose(buffers); }));
    const Bytes source = me.buffer(total, 1);
    EXPECT_EQ(me.outcome(me.endpoint.write(source, target.remote, 0)), Status::ok);
    std::size_t edge = 0;
    for (const Bytes buffer : buffers) {
      EXPECT_TRUE(owner.equals(buffer, source.subspan(edge, buffer.size()))) << "at " << edge;
      edge += buffer.size();
      const Bytes across = me.buffer(std::min<std::size_t>(6, total - edge + 3));
      EXPECT_EQ(me.outcome(me.endpoint.read(across, target.remote, edge - 3)), Status::ok);
      EXPECT_TRUE(same(across, source.subspan(edge - 3, across.size()))) << "at " << edge;
    }
    const Bytes back = me.buffer(total - 2);
    EXPECT_EQ(me.outcome(me.endpoint.read(back, target.remote, 1)), Status::ok);
    EXPECT_TRUE(same(back, source.subspan(1, back.size())));
    EXPECT_EQ(me.completion_of(me.endpoint.write(source, target.remote, 1)), Status::out_of_bounds);
  });
}

TEST_P(Regions, ByAddressReachAcrossNeighboursButNotAcrossHoles) {
  static constexpr std::size_t part = 100 * kib;
  run([](Party& me, Other& owner) {
    // Of four parts, the third is a hole.
    const Bytes whole = owner([](Party& party) { return party.buffer(4 * part); });
    const Target target = owner.import(owner([=](Party& party) {
      const std::array parts{whole.last(part), whole.first(part), whole.subspan(part, part)};
      return party.expose(parts, Access::all, {.addressing = Addressing::address});
    }));
    const std::uint64_t base = address_of(whole);
    const Bytes source = me.buffer(4 * part, 1);
    Buffer model(4 * part);
    const auto write = [&](std::size_t at, std::size_t size) {
      return me.completion_of(me.endpoint.write(source.first(size), target.remote, base + at));
    };

    for (const auto [at, size] : {Stretch{7, (2 * part) - 7}, {part - 4, 8}, {3 * part, part}}) {
      EXPECT_EQ(write(at, size), Status::ok) << "at " << at;
      copy(source.first(size), model, at);
    }
    for (const auto [at, size] : {Stretch{(2 * part) - 1, 2},
                                  {2 * part, 1},
                                  {(3 * part) - 1, 2},
                                  {0, 4 * part},
                                  {4 * part, 1},
                                  {SIZE_MAX, 2},
                                  {0 - base, 1}}) {
      EXPECT_EQ(write(at, size), Status::out_of_bounds) << "at " << at;
    }

    const PageLayout layout{.page_bytes = part / 2, .remote = {.start = base}};
    const auto write_pages = [&](const std::vector<std::uint32_t>& pages) {
      return me.completion_of(
          me.endpoint.write_pages(source, first_pages(pages.size()), target.remote, pages, layout));
    };
    EXPECT_EQ(write_pages({7, 1}), Status::ok) << "though a hole lies between them";
    copy(source.first(part / 2), model, 7 * part / 2);
    copy(source.subspan(part / 2, part / 2), model, part / 2);
    EXPECT_EQ(write_pages({0, 5, 6}), Status::out_of_bounds);
    EXPECT_TRUE(owner.equals(whole, model));

    const Bytes back = me.buffer(2 * part);
    EXPECT_EQ(me.outcome(me.endpoint.read(back, target.remote, base)), Status::ok);
    EXPECT_TRUE(same(back, ConstBytes(model).first(2 * part)));
  });
}

TEST_P(Regions, MayHaveATensorForEachLayerUpToTheLimit) {
  static constexpr std::size_t page = 64;
  static constexpr std::size_t tensor = 4 * page;
  // Last first, with a gap after each.
  static constexpr auto tensors_in = [](Bytes whole) {
    std::vector<Bytes> tensors;
    for (std::size_t i = max_parts; i-- > 0;) {
      tensors.push_back(whole.subspan(i * 2 * tensor, tensor));
    }
    return tensors;
  };
  run([](Party& me, Other& owner) {
    constexpr std::size_t size = max_parts * 2 * tensor;
    const Bytes theirs = owner([](Party& party) { return party.buffer(size); });
    const Remote remote = me.endpoint.import(
        me.peer, owner([=](Party& party) { return party.expose(tensors_in(theirs)).id; }));
    const Bytes ours = me.buffer(size, 1);
    const Region& local = *me.expose(tensors_in(ours), Access::none).region;
    const std::array<std::uint32_t, 2> from{0, 3};
    const std::array<std::uint32_t, 2> to{3, 1};
    const PageGrid grid{.layer_stride = tensor};
    const PageLayout layout{.page_bytes = page, .layers = max_parts, .local = grid, .remote = grid};
    EXPECT_EQ(me.outcome(me.endpoint.write_pages(local, from, remote, to, layout)), Status::ok);
    Buffer model(size);
    const PageGrid spread{.layer_stride = 2 * tensor};
    copy_pages(ours, spread, from, model, spread, to, layout);
    EXPECT_TRUE(owner.equals(theirs, model));
  });
}

WAY_SUITE(TwoEndpoints, remote_ways());

TEST_P(TwoEndpoints, OfOneContextBothServeItsRegions) {
  static constexpr std::size_t size = 100 * kib;
  run([](Party& me, Other& owner) {
    const Target target = owner.expose(size);
    Endpoint* const second = owner([](Party& party) { return new Endpoint(party.context); });
    const auto address = owner([=](Party&) { return second->address().compact(); });
    const Remote remote =
        me.endpoint.import(me.endpoint.add_peer(Address::from_bytes(address)), target.key.bytes());
    const Bytes source = me.buffer(size, 1);
    const Bytes back = me.buffer(size);
    EXPECT_EQ(me.outcome(me.endpoint.write(source, remote, 0, {.notify = 7})), Status::ok);
    EXPECT_EQ(owner([=](Party&) {
                Completion notification;
                second->wait({&notification, 1}, patience);
                return notification.data;
              }),
              7U);
    EXPECT_EQ(me.outcome(me.endpoint.read(back, target.remote, 0)), Status::ok);
    EXPECT_TRUE(holds(back, 1));
    EXPECT_TRUE(owner.idle()) << "at the endpoint that was not addressed";

    owner.revoke(target);
    for (const Remote each : {remote, target.remote}) {
      EXPECT_EQ(me.completion_of(me.endpoint.write(source, each, 0)), Status::revoked);
    }
    owner([=](Party&) { delete second; });
  });
}

}  // namespace
}  // namespace polyrail::test
