// Where the layers of a paged transfer lie among a region's buffers, and which strides are refused.
#include "memory/layers.h"

#include <gmock/gmock.h>

#include "memory/region_descriptor.h"
#include "support/layouts.h"

namespace polyrail::memory {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr std::size_t page_bytes = 8;

// Buffer `i` has the address 1000 * (i + 1).
wire::RegionKey key_of(std::initializer_list<std::uint64_t> sizes, bool by_address = false) {
  wire::RegionKey key{.access = Access::all, .by_address = by_address};
  for (const std::uint64_t size : sizes) {
    key.places.push_back({.address = 1000 * (key.places.size() + 1), .length = size});
  }
  return key;
}

Layout one_page(std::uint32_t page, std::size_t layers, const PageGrid& grid = {}) {
  Layout layout =
      test::paged_layout({&page, 1}, {.page_bytes = page_bytes, .layers = layers}, grid);
  EXPECT_EQ(layout.measure(), Status::ok);
  return layout;
}

// The addresses that a target would write to, or none if it refuses.
std::vector<std::uint64_t> landing(const wire::RegionKey& key, const Layout& sent) {
  std::vector<std::byte> bytes(sent.encoded_bytes());
  sent.encode(bytes.data());
  wire::Reader reader(bytes);
  Layout layout;
  EXPECT_TRUE(layout.decode(reader));
  const RegionDescriptor shape(wire::encode_key(key));
  std::vector<std::uint64_t> addresses;
  if (shape.judge(wire::Verb::write, layout) != Status::ok) return addresses;
  for (std::uint64_t position = 0; position < layout.bytes; position += page_bytes) {
    addresses.push_back(Walk(layout, shape.parts, position).peek(page_bytes).address);
  }
  return addresses;
}

// The same for page 1, where both sides are given one stride.
std::vector<std::uint64_t> landing_from(const wire::RegionKey& ours, const wire::RegionKey& theirs,
                                        std::size_t layers, std::uint64_t stride) {
  Layout here = one_page(1, layers, {.layer_stride = stride});
  Layout there = here;
  EXPECT_TRUE(place(here, RegionDescriptor(wire::encode_key(ours)).parts));
  compare_strides(here, there);
  return landing(theirs, there);
}

TEST(Layers, AreTheBuffersEachWithItsOwnBounds) {
  for (const bool by_address : {false, true}) {
    const auto key = key_of({48, 32, 16}, by_address);
    EXPECT_THAT(landing(key, one_page(1, 3)), ElementsAre(1008, 2008, 3008));
    EXPECT_THAT(landing(key, one_page(2, 2, {.start = 3})), ElementsAre(1019, 2019));
    EXPECT_THAT(landing(key, one_page(2, 3)), IsEmpty());
    EXPECT_THAT(landing(key, one_page(1, 3, {.start = 1})), IsEmpty());
    EXPECT_THAT(landing(key, one_page(0, 4)), IsEmpty());
  }
  EXPECT_THAT(landing(key_of({64}), one_page(0, 2)), IsEmpty());
}

TEST(Layers, KeepTheOrderInWhichTheBuffersWereGiven) {
  auto key = key_of({16, 16, 16}, true);
  key.places[0].number = 1;
  key.places[1].number = 3;
  key.places[2].number = 0;
  EXPECT_THAT(landing(key, one_page(1, 2)), ElementsAre(3008, 1008));
  EXPECT_THAT(landing(key, one_page(1, 3)), IsEmpty()) << "buffer 2 was empty";
}

TEST(Layers, MayBeFoundByAStrideThatSuitsTheBuffers) {
  const auto key = key_of({32, 32, 32, 32});
  EXPECT_THAT(landing(key, one_page(1, 2, {.start = 64, .layer_stride = 32})),
              ElementsAre(3008, 4008));
  EXPECT_THAT(
      landing(key_of({32, 16}, true), one_page(1, 2, {.start = 1000, .layer_stride = 1000})),
      ElementsAre(1008, 2008));
  EXPECT_THAT(landing(key, one_page(3, 2, {.page_stride = 16, .layer_stride = 8})),
              ElementsAre(2016, 2024));
  EXPECT_THAT(landing(key, one_page(5, 1)), ElementsAre(2008)) << "one layer spans all buffers";
  EXPECT_THAT(landing_from(key, key, 2, 64), ElementsAre(1008, 3008));
  EXPECT_THAT(landing_from(key, key, 3, 16), ElementsAre(1008, 1024, 2008));
  EXPECT_THAT(landing_from(key_of({48}), key_of({32, 32}), 3, 16), ElementsAre(1008, 1024, 2008));
}

TEST(Layers, RefuseAStrideThatCutsAcrossBuffers) {
  const auto key = key_of({48, 48, 48});
  for (const std::uint64_t stride : {20, 32, 56}) {
    EXPECT_THAT(landing(key, one_page(1, 2, {.layer_stride = stride})), IsEmpty()) << stride;
  }
  EXPECT_THAT(landing(key, one_page(6, 2, {.layer_stride = 48})), IsEmpty());
}

TEST(Layers, RefuseOneStrideForPoolsThatDifferByAWholeFactor) {
  const auto ours = key_of({32, 32, 32});
  EXPECT_THAT(landing_from(ours, key_of({64, 64, 64}), 3, 32), IsEmpty());
  EXPECT_THAT(landing_from(ours, key_of({16, 16, 16}), 2, 32), IsEmpty());
  EXPECT_THAT(landing_from(ours, key_of({64, 64, 64}), 2, 64), IsEmpty());
  EXPECT_THAT(landing_from(ours, key_of({64, 64, 64}), 6, 16), IsEmpty());
  EXPECT_THAT(landing_from(key_of({96}), key_of({64, 64, 64}), 3, 32), IsEmpty());
}

TEST(Layers, JudgeAStrideOnOneSideOnlyAlikeInBothDirections) {
  const auto allowed = [](const wire::RegionKey& ours, std::uint64_t our_stride,
                          const wire::RegionKey& theirs, std::uint64_t their_stride) {
    Layout here = one_page(1, 3, {.layer_stride = our_stride});
    Layout there = one_page(1, 3, {.layer_stride = their_stride});
    EXPECT_TRUE(place(here, RegionDescriptor(wire::encode_key(ours)).parts));
    compare_strides(here, there);
    return !landing(theirs, there).empty();
  };
  const auto plain = key_of({32, 32, 32});
  for (const auto& [strided, stride, suits] : {std::tuple{key_of({64, 64, 64}), 32U, false},
                                               {key_of({16, 16, 16, 16, 16}), 32U, false},
                                               {key_of({64, 64, 64}), 64U, true},
                                               {key_of({64, 64}), 32U, true},
                                               {key_of({96}), 32U, true}}) {
    EXPECT_EQ(allowed(strided, stride, plain, 0), suits) << strided.places.size() << " buffers";
    EXPECT_EQ(allowed(plain, 0, strided, stride), suits) << strided.places.size() << " buffers";
  }
}

}  // namespace
}  // namespace polyrail::memory
