// Remappable regions in a process that uses a GPU.
#include <sys/mman.h>

#include "support/pages.h"
#include "system/gpu/scene.h"

namespace polyrail::test {
namespace {

VIA_SUITE(GpuRemapping, every_via);

TEST_P(GpuRemapping, TransfersFollowTheNewBlocksOfARegionAndThatIsNoFallBack) {
  cast.config.strict = true;
  run([](Party& me, Other& other) {
    const Bytes theirs = buffer_at(other, Place::segments, 5 * mib);
    const Target target = expose_at(other, theirs, {.remappable = true});
    const std::size_t at = theirs.size() / 2;
    std::uint64_t seed = 0;
    for (const std::size_t size : {medium, medium, std::size_t{100}}) {
      const Bytes ours = gpu().patterned(Place::device, size, ++seed);
      const Bytes back = gpu().buffer(Place::device, size);
      EXPECT_EQ(me.outcome(me.endpoint.write(ours, target.remote, at)), Status::ok);
      EXPECT_TRUE(holds_at(other, theirs.subspan(at, size), seed));
      other([=](Party&) { gpu().replace_block(theirs, at); });
      fill_at(other, theirs.subspan(at, size), ++seed);
      EXPECT_EQ(me.outcome(me.endpoint.read(back, target.remote, at)), Status::ok);
      EXPECT_TRUE(gpu().holds(back, seed));
    }
    free_at(other, theirs);
    const Bytes ours = gpu().buffer(Place::host, medium);
    EXPECT_EQ(me.outcome(me.endpoint.write(ours, target.remote, at)), Status::bad_address);
  });
}

TEST_P(GpuRemapping, PagesAreSentFromTheNewBlocksOfOurOwnRegion) {
  run([](Party& me, Other& other) {
    const Bytes ours = gpu().buffer(Place::segments, 5 * mib);
    const Target source = me.expose(ours, Access::none, {.remappable = true});
    const Target target = expose_at(other, buffer_at(other, Place::device, ours.size()));
    const std::array<std::uint32_t, 1> first{0};
    for (const std::uint64_t seed : {1, 2}) {
      gpu().replace_block(ours, ours.size() / 2);
      gpu().fill(ours, seed);
      EXPECT_EQ(me.outcome(me.endpoint.write_pages(*source.region, first, target.remote, first,
                                                   {.page_bytes = ours.size()})),
                Status::ok);
      EXPECT_TRUE(holds_at(other, target.bytes, seed));
    }
  });
}

TEST(GpuRemappable, MayBeHostMemoryThatComesLaterButNoEmptyReservation) {
  stage([](Party& me, Other&) {
    const Current current(gpu().context());
    const Pages pages(8 * mib / page);
    checked(mprotect(pages.all().data(), 8 * mib, PROT_NONE), "mprotect");
    const Bytes later = pages.all().subspan(4 * mib, mib);
    EXPECT_THROW(std::ignore = me.context.expose(later, Access::write), Error);
    EXPECT_NO_THROW(std::ignore = me.context.expose(later, Access::write, {.remappable = true}));

    if (!on_model()) return;  // a real driver need not tell of a reservation that has no memory
    cuda::Pointer reserved = 0;
    cuda::must(cuda::driver().reserve(&reserved, 2 * mib, 0, 0, 0));
    const Bytes empty(reinterpret_cast<std::byte*>(reserved), mib);
    EXPECT_THROW(std::ignore = me.context.expose(empty, Access::write, {.remappable = true}),
                 Error);
    cuda::must(cuda::driver().unreserve(reserved, 2 * mib));
  });
}

}  // namespace
}  // namespace polyrail::test
