// Each side's layers are its region's buffers, also where devices move the pages.
#include "rdma/scene.h"
#include "system/one_sided/bytes.h"

namespace polyrail::test::rdma {
namespace {

FABRIC_SUITE(RdmaLayers, each_rail);

TEST_P(RdmaLayers, MayDifferInSizeOnBothSides) {
  run([](Scene& scene) {
    constexpr std::size_t page_size = 64 * kib;
    const std::array<std::uint32_t, 4> here{3, 0, 2, 1};
    const std::array<std::uint32_t, 4> there{1, 5, 0, 3};
    std::array ours{pattern(4 * page_size, 1), pattern(5 * page_size, 2)};
    std::array theirs{Buffer(9 * page_size), Buffer(6 * page_size)};
    const Region local =
        scene.near().context.expose(std::array<Bytes, 2>{ours[0], ours[1]}, Access::none);
    const Region region =
        scene.far().context.expose(std::array<Bytes, 2>{theirs[0], theirs[1]}, Access::write,
                                   {.addressing = Addressing::address});
    Side& near = scene.near();
    const Remote remote = near.endpoint.import(near.peer, region.id());
    ASSERT_EQ(near.outcome(near.endpoint.write_pages(local, here, remote, there,
                                                     {.page_bytes = page_size, .layers = 2})),
              Status::ok);
    EXPECT_EQ(scene.far_counters().read_bytes, 2 * here.size() * page_size);
    scene.far().meet_the_service_thread();
    for (const std::size_t layer : {0, 1}) {
      Buffer expected(theirs[layer].size());
      copy_pages(ours[layer], {}, here, expected, {}, there, {page_size});
      EXPECT_TRUE(same(theirs[layer], expected)) << "layer " << layer;
    }
  });
}

}  // namespace
}  // namespace polyrail::test::rdma
