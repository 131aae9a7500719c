// Each side's layers are its region's buffers, also where keys carry KNEM's cookies.
#include "system/knem/party.h"
#include "system/one_sided/bytes.h"

namespace polyrail::test {
namespace {

TEST(KnemLayers, MayDifferInSizeOnBothSides) {
  static constexpr std::size_t page_size = 256 * kib;
  static constexpr std::array<std::uint32_t, 3> here{2, 0, 1};
  static constexpr std::array<std::uint32_t, 3> there{1, 4, 0};
  run(
      [](Party& party) {
        std::array ours{pattern(3 * page_size, 0), pattern(3 * page_size, 1)};
        const Region local =
            party.context.expose(std::array<Bytes, 2>{ours[0], ours[1]}, Access::none);
        const Remote remote = party.import();
        EXPECT_EQ(
            party.outcome(party.endpoint.write_pages(
                local, here, remote, there, {.page_bytes = page_size, .layers = 2}, {.notify = 1})),
            Status::ok);
        EXPECT_EQ(party.direct(), 2 * here.size() * page_size);
      },
      [](Party& party) {
        // The second layer has the lower address.
        Buffer whole(12 * page_size);
        const std::array layers{Bytes(whole).last(7 * page_size),
                                Bytes(whole).first(5 * page_size)};
        const Region region =
            party.context.expose(layers, Access::write, {.addressing = Addressing::address});
        party.line.put_bytes(region.key());
        EXPECT_EQ(party.next().operation, Operation::notification);
        for (const std::size_t layer : {0, 1}) {
          Buffer expected(layers[layer].size());
          copy_pages(pattern(3 * page_size, layer), {}, here, expected, {}, there, {page_size});
          EXPECT_TRUE(same(layers[layer], expected)) << "layer " << layer;
        }
      });
}

}  // namespace
}  // namespace polyrail::test
