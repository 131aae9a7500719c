// What the key of a region on a GPU tells a peer.
#include <gtest/gtest.h>

#include "memory/region_table.h"
#include "support/layouts.h"

namespace polyrail::memory {
namespace {

// Takes the first half of its memory for one allocation on a GPU.
class GpuKey : public testing::Test, public device::Locator {
 protected:
  std::optional<device::Allocation> locate(ConstBytes buffer, MemoryKind /*hint*/) override {
    if (buffer.data() >= on_host_.data()) return std::nullopt;
    return device::Allocation{.base = address_of(on_gpu_.data()),
                              .bytes = on_gpu_.size(),
                              .identity = 77,
                              .sharing = device::Sharing::handle};
  }

  std::shared_ptr<LocalRegion> expose(std::initializer_list<Bytes> buffers) {
    return regions_.expose({buffers.begin(), buffers.size()}, Access::all, {});
  }

  alignas(8) std::array<std::byte, 128> memory_{};
  const Bytes on_gpu_ = Bytes(memory_).first(64);
  const Bytes on_host_ = Bytes(memory_).last(64);
  RegionTable regions_{{}, this};
};

TEST_F(GpuKey, HasASlotOnTheBoardLikeAnyOther) {
  const auto first = expose({on_host_});
  const auto region = expose({on_gpu_.subspan(8)});
  const RegionDescriptor shape(region->key);
  ASSERT_LT(shape.key.slot, max_regions);
  EXPECT_NE(shape.key.slot, first->descriptor.key.slot);
  EXPECT_EQ(regions_.store().directory()[shape.key.slot].key_digest, shape.key_digest);
  ASSERT_EQ(shape.gpu_keys.size(), 1U);
  EXPECT_EQ(shape.gpu_keys[0], locate(on_gpu_, {})->key());

  regions_.revoke(region);
  ASSERT_TRUE(regions_.quiet(*region));
  EXPECT_EQ(expose({on_host_})->descriptor.key.slot, shape.key.slot);
}

TEST_F(GpuKey, OfMixedMemoryAllowsNoDirectCopyAndNoAtomic) {
  const RegionDescriptor shape(expose({on_host_, on_gpu_})->key);
  EXPECT_TRUE(shape.gpu_keys.empty());
  Layout value = test::stretch_layout(64, 8);
  ASSERT_EQ(value.measure(), Status::ok);
  EXPECT_EQ(shape.judge(wire::Verb::write, value), Status::ok);
  EXPECT_EQ(shape.judge(wire::Verb::atomic, value, 8), Status::unsupported);
}

TEST(Verdicts, ThoseOfALaterReleaseReadAsUnsupported) {
  EXPECT_EQ(wire::verdict_of(Status::unsupported), wire::Verdict{10});
  EXPECT_EQ(wire::verdict_of(Status::device_error), wire::Verdict{12});
  EXPECT_EQ(wire::verdict_of(Status::forked), wire::Verdict{10});
  EXPECT_EQ(wire::status_of(wire::Verdict{99}), Status::unsupported);
}

}  // namespace
}  // namespace polyrail::memory
