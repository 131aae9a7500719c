// Each side's layers are its region's buffers, whatever their sizes, on every route.
#include "system/one_sided/bytes.h"
#include "system/one_sided/party.h"

namespace polyrail::test {
namespace {

constexpr std::size_t layer_count = 3;
using Layers = std::array<Bytes, layer_count>;
using PageCounts = std::array<std::size_t, layer_count>;

// The layers lie in `whole` with a page between neighbours, and layer `lowest` comes first.
Layers layers_in(Bytes whole, const PageCounts& counts, std::size_t page, std::size_t lowest = 1) {
  Layers layers;
  for (std::size_t i = 0; i < layer_count; ++i) {
    const std::size_t layer = (lowest + i) % layer_count;
    layers[layer] = whole.first(counts[layer] * page);
    whole = whole.subspan(layers[layer].size() + page);
  }
  return layers;
}

WAY_SUITE(LayerBuffers, every_way());

TEST_P(LayerBuffers, MayDifferInSizeOnBothSides) {
  static constexpr PageCounts here{4, 5, 4};
  static constexpr PageCounts there{6, 9, 7};
  static constexpr std::array<std::uint32_t, 3> our_pages{3, 0, 2};
  static constexpr std::array<std::uint32_t, 3> their_pages{1, 5, 0};
  run([](Party& me, Other& owner) {
    // The small pages travel inline. The large ones go as chunks, or with the target's help.
    for (const std::size_t page : {std::size_t{8}, 96 * kib}) {
      const std::size_t room = 25 * page;
      const Bytes theirs = owner([=](Party& party) { return party.buffer(room); });
      const Bytes ours = me.buffer(room);
      for (const Addressing addressing : {Addressing::offset, Addressing::address}) {
        const RegionOptions options{.addressing = addressing};
        const Target target = owner.import(owner([=](Party& party) {
          return party.expose(layers_in(theirs, there, page), Access::all, options);
        }));
        const Region& local =
            *me.expose(layers_in(ours, here, page, 2), Access::none, options).region;
        const PageLayout layout{.page_bytes = page, .layers = layer_count};
        for (const bool writing : {true, false}) {
          SCOPED_TRACE(testing::Message() << "page " << page << ", addressing "
                                          << static_cast<int>(addressing) << ", write " << writing);
          const bool by_id = writing == (addressing == Addressing::offset);
          const Remote remote = by_id ? me.endpoint.import(me.peer, target.id) : target.remote;
          Buffer near = pattern(room, 1);
          Buffer far = pattern(room, 2);
          copy(near, ours);
          owner.fill(theirs, 2);
          for (std::size_t layer = 0; layer < layer_count; ++layer) {
            const Bytes one = layers_in(near, here, page, 2)[layer];
            const Bytes other = layers_in(far, there, page)[layer];
            if (writing) copy_pages(one, {}, our_pages, other, {}, their_pages, {page});
            if (!writing) copy_pages(other, {}, their_pages, one, {}, our_pages, {page});
          }
          Endpoint& endpoint = me.endpoint;
          EXPECT_EQ(
              me.outcome(writing
                             ? endpoint.write_pages(local, our_pages, remote, their_pages, layout)
                             : endpoint.read_pages(local, our_pages, remote, their_pages, layout)),
              Status::ok);
          EXPECT_TRUE(same(ours, near));
          EXPECT_TRUE(owner.equals(theirs, far));
        }
      }
    }
  });
}

TEST_P(LayerBuffers, RefusePagesAndStridesThatWouldLandInAnotherLayer) {
  static constexpr std::size_t page = 4 * kib;
  static constexpr std::size_t room = 27 * page;
  run([](Party& me, Other& owner) {
    const Bytes theirs = owner([](Party& party) { return party.buffer(room); });
    const Bytes ours = me.buffer(room, 1);
    const Region& local = *me.expose(layers_in(ours, {4, 4, 4}, page), Access::none).region;
    const PageGrid our_size{.layer_stride = 4 * page};
    for (const std::uint32_t count : {2, 6, 8}) {
      SCOPED_TRACE(testing::Message() << count << " pages in each of their layers");
      const Target target = owner.import(owner([=](Party& party) {
        return party.expose(layers_in(theirs, {count, count, count}, page));
      }));
      for (const Remote remote : {target.remote, me.endpoint.import(me.peer, target.id)}) {
        const auto write = [&](std::uint32_t from, std::uint32_t to, PageGrid grid) {
          return me.endpoint.write_pages(
              local, {&from, 1}, remote, {&to, 1},
              {.page_bytes = page, .layers = 2, .local = grid, .remote = grid});
        };
        EXPECT_EQ(me.completion_of(write(0, 1, our_size)), Status::out_of_bounds);
        EXPECT_EQ(me.completion_of(write(0, count, {})), Status::out_of_bounds);
        EXPECT_EQ(write(4, 0, {}).status, Status::out_of_bounds);
        EXPECT_EQ(write(4, 0, our_size).status, Status::out_of_bounds);
      }
    }
    EXPECT_TRUE(owner.blank(theirs));
  });
}

}  // namespace
}  // namespace polyrail::test
