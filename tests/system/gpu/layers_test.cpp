// Each side's layers are its region's buffers, on the GPU too.
#include "system/gpu/scene.h"
#include "system/one_sided/bytes.h"

namespace polyrail::test {
namespace {

VIA_SUITE(GpuLayers, every_via);

// Few pages are copied as runs, and many by the kernel.
TEST_P(GpuLayers, MayDifferInSizeOnBothSides) {
  static constexpr std::size_t page_size = 1000;
  run([](Party& me, Other& other) {
    for (const std::size_t count : {2, 40}) {
      for (const Addressing addressing : {Addressing::offset, Addressing::address}) {
        SCOPED_TRACE(testing::Message()
                     << count << " pages, addressing " << static_cast<int>(addressing));
        const std::array ours{gpu().buffer(Place::device, count * page_size),
                              gpu().buffer(Place::device, (count + 3) * page_size)};
        const Bytes second = buffer_at(other, Place::device, 2 * count * page_size);
        const std::array theirs{buffer_at(other, Place::device, 3 * count * page_size), second};
        const Region& local = *me.expose(ours, Access::none).region;
        const Target target = other.import(other([=](Party& party) {
          return party.expose(theirs, Access::read_write, {.addressing = addressing});
        }));
        const auto here = shuffled_pages(count, 1);
        auto there = shuffled_pages(2 * count, 2);
        there.resize(count);
        for (const std::size_t layer : {0, 1})
          gpu().put(ours[layer], pattern(ours[layer].size(), layer));

        const PageLayout layout{.page_bytes = page_size, .layers = 2};
        EXPECT_EQ(me.outcome(me.endpoint.write_pages(local, here, target.remote, there, layout)),
                  Status::ok);
        for (const std::size_t layer : {0, 1}) {
          Buffer expected(theirs[layer].size());
          copy_pages(pattern(ours[layer].size(), layer), {}, here, expected, {}, there,
                     {page_size});
          EXPECT_TRUE(equals_at(other, theirs[layer], expected)) << "layer " << layer;
        }

        there.back() = static_cast<std::uint32_t>(2 * count);
        EXPECT_EQ(
            me.completion_of(me.endpoint.read_pages(local, here, target.remote, there, layout)),
            Status::out_of_bounds);
      }
    }
  });
}

}  // namespace
}  // namespace polyrail::test
