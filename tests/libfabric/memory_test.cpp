// fi_mr(3): the three calls, both ways of addressing, whose keys, raw keys and rights.
#include <array>

#include "libfabric/rig.h"

namespace polyrail::test {
namespace {

OVER_EACH_RAIL(Regions);

constexpr std::uint64_t remote_access = FI_REMOTE_READ | FI_REMOTE_WRITE;

// The error of a write of `bytes`, or 0.
int write(Node& origin, const Buffer& bytes, std::uint64_t at, std::uint64_t key) {
  origin.post(fi_write, bytes.data(), bytes.size(), nullptr, origin.peer, at, key, context(1));
  return origin.next(context(1)).err;
}

int read(Node& origin, Buffer& bytes, std::uint64_t at, std::uint64_t key) {
  origin.post(fi_read, bytes.data(), bytes.size(), nullptr, origin.peer, at, key, context(1));
  return origin.next(context(1)).err;
}

TEST_P(Regions, AreReachedInEachMode) {
  for (const int mode :
       {0, FI_MR_VIRT_ADDR, FI_MR_PROV_KEY, FI_MR_VIRT_ADDR | FI_MR_PROV_KEY, int{FI_MR_BASIC}}) {
    SCOPED_TRACE(mode);
    auto [origin, target] = Pair({.mr_mode = mode});
    Buffer memory(100);
    const auto region = target.expose(memory, 42);
    const std::uint64_t key = fi_mr_key(region.get());
    EXPECT_EQ(key == 42, (mode & (FI_MR_PROV_KEY | FI_MR_BASIC)) == 0);
    const std::uint64_t base = (mode & (FI_MR_VIRT_ADDR | FI_MR_BASIC)) != 0
                                   ? reinterpret_cast<std::uintptr_t>(memory.data())
                                   : 0;
    EXPECT_EQ(write(origin, pattern(60, 1), base + 40, key), 0);
    EXPECT_EQ(write(origin, pattern(60, 2), base + 41, key), FI_EACCES);
    EXPECT_TRUE(blank(std::span(memory).first(40)));
    EXPECT_TRUE(holds(std::span(memory).last(60), 1));
  }
}

TEST_P(Regions, OfSeveralBuffersLieEndToEnd) {
  auto [origin, target] = Pair();
  std::array buffers{Buffer(30), Buffer(70)};
  const std::array parts{part(buffers[0]), part(buffers[1])};
  auto attributes = with<fi_mr_attr>([&](auto& wanted) {
    wanted.mr_iov = parts.data();
    wanted.iov_count = parts.size();
    wanted.access = remote_access;
    wanted.requested_key = 2;
    wanted.context = context(5);
  });
  fid_mr* opened = nullptr;
  must(fi_mr_regv(target.domain.get(), parts.data(), 2, remote_access, 0, 1, 0, &opened, nullptr));
  const Owned<fid_mr> by_list(opened);
  must(fi_mr_regattr(target.domain.get(), &attributes, 0, &opened));
  const Owned<fid_mr> by_attributes(opened);
  EXPECT_EQ(by_attributes->fid.context, context(5));

  const Buffer out = pattern(100, 3);
  Buffer in(100);
  EXPECT_EQ(write(origin, out, 0, 1), 0);
  EXPECT_EQ(read(origin, in, 0, 2), 0);
  EXPECT_EQ(in, out);
  EXPECT_EQ(buffers[1], Buffer(out.begin() + 30, out.end()));
}

TEST_P(Regions, AreReachedByARawKey) {
  auto [origin, target] = Pair({.mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_RAW});
  Buffer memory(8);
  const auto region = target.expose(memory, 0);
  std::uint64_t base = 0;
  std::size_t size = 0;
  EXPECT_EQ(fi_mr_raw_attr(region.get(), &base, nullptr, &size, 0), -FI_ETOOSMALL);
  ASSERT_EQ(size, target.info->domain_attr->mr_key_size);
  std::vector<std::uint8_t> raw(size + 5);
  size = raw.size();
  must(fi_mr_raw_attr(region.get(), &base, raw.data(), &size, 0));
  EXPECT_EQ(base, reinterpret_cast<std::uintptr_t>(memory.data()));

  std::uint64_t key = 0;
  EXPECT_EQ(fi_mr_map_raw(origin.domain.get(), base, raw.data(), size - 1, &key, 0), -FI_EINVAL);
  must(fi_mr_map_raw(origin.domain.get(), base, raw.data(), size, &key, 0));
  EXPECT_EQ(write(origin, pattern(8, 4), base, key), 0);
  EXPECT_TRUE(holds(memory, 4));
  EXPECT_EQ(fi_mr_unmap_key(origin.domain.get(), key), 0);
}

TEST_P(Regions, GrantOnlyTheirRights) {
  auto [origin, target] = Pair();
  Buffer memory(8);
  Buffer word = pattern(8, 5);
  Buffer result(8);
  const auto readable = target.expose(memory, 1, FI_REMOTE_READ);
  const auto writable = target.expose(memory, 2, FI_REMOTE_WRITE);
  const auto local = target.expose(memory, 3, FI_SEND | FI_RECV | FI_READ | FI_WRITE);
  const auto add = [&](std::uint64_t key) {
    origin.post(fi_atomic, word.data(), 1, nullptr, origin.peer, 0, key, FI_UINT64, FI_SUM,
                context(1));
    return origin.next().err;
  };
  EXPECT_EQ(write(origin, word, 0, 1), FI_EACCES);
  EXPECT_EQ(add(1), FI_EACCES);
  EXPECT_EQ(read(origin, result, 0, 2), FI_EACCES);
  EXPECT_NE(write(origin, word, 0, 3), 0);
  EXPECT_NE(read(origin, result, 0, 3), 0);
  EXPECT_TRUE(blank(memory));
  EXPECT_EQ(add(2), 0);
  EXPECT_EQ(read(origin, result, 0, 1), 0);
  EXPECT_EQ(result, word);
}

TEST_P(Regions, ThatAreClosedGiveAnErrorAndTheirKeyToTheNext) {
  auto [origin, target] = Pair();
  std::array buffers{Buffer(bulk), Buffer(bulk)};
  EXPECT_EQ(write(origin, pattern(bulk, 1), 0, 7), FI_ENOKEY);
  auto region = target.expose(buffers[0], 7);
  EXPECT_EQ(write(origin, pattern(bulk, 2), 0, 7), 0);
  region.reset();
  EXPECT_EQ(write(origin, pattern(bulk, 3), 0, 7), FI_ENOKEY);
  region = target.expose(buffers[1], 7);
  EXPECT_EQ(write(origin, pattern(bulk, 4), 0, 7), 0);
  EXPECT_TRUE(holds(buffers[0], 2));
  EXPECT_TRUE(holds(buffers[1], 4));
}

TEST(Keys, BelongToOneDomain) {
  auto [origin, target] = Pair();
  std::array buffers{Buffer(8), Buffer(8)};
  const auto ours = origin.expose(buffers[0], 0);
  const auto theirs = target.expose(buffers[1], 0);
  EXPECT_EQ(write(origin, pattern(8, 6), 0, 0), 0);
  EXPECT_TRUE(blank(buffers[0]));
  EXPECT_TRUE(holds(buffers[1], 6));
}

TEST(Keys, OfManyRegionsAreNotMixedUp) {
  auto [origin, target] = Pair({.mr_mode = FI_MR_PROV_KEY});
  constexpr std::size_t count = 5000;
  Buffer memory(count);
  std::vector<Owned<fid_mr>> regions;
  for (std::size_t index = 0; index < count; ++index)
    regions.push_back(target.expose(std::span(memory).subspan(index, 1), 0));
  const Buffer out = pattern(count, 7);
  for (std::size_t index = 0; index < count; ++index) {
    origin.post(fi_write, &out[index], 1, nullptr, origin.peer, 0, fi_mr_key(regions[index].get()),
                nullptr);
  }
  for (std::size_t index = 0; index < count; ++index) ASSERT_EQ(origin.next().err, 0);
  EXPECT_EQ(memory, out);
}

TEST(Registration, NamesWhatIsWrong) {
  const Site site;
  Buffer memory(8);
  const auto first = site.expose(memory, 7);
  fid_mr* region = nullptr;
  const auto expose = [&](std::uint64_t access, std::uint64_t offset, std::uint64_t key,
                          std::uint64_t flags) {
    return fi_mr_reg(site.domain.get(), memory.data(), 8, access, offset, key, flags, &region,
                     nullptr);
  };
  EXPECT_EQ(expose(remote_access, 0, 7, 0), -FI_ENOKEY);
  EXPECT_EQ(expose(remote_access, 0, FI_KEY_NOTAVAIL, 0), -FI_EKEYREJECTED);
  EXPECT_EQ(expose(remote_access, 8, 1, 0), -FI_EINVAL);
  EXPECT_EQ(expose(remote_access, 0, 1, FI_RMA_PMEM), -FI_EBADFLAGS);
  EXPECT_EQ(expose(FI_PEEK, 0, 1, 0), -FI_EINVAL);
  const std::vector parts(site.info->domain_attr->mr_iov_limit + 1, part(memory));
  EXPECT_EQ(fi_mr_regv(site.domain.get(), parts.data(), parts.size(), remote_access, 0, 1, 0,
                       &region, nullptr),
            -FI_EINVAL);
}

TEST(Registration, TakesAnEmptyBufferAndLocalOnesUnderOneKey) {
  const Site site;
  Buffer memory(8);
  const auto empty = site.expose({}, 1);
  EXPECT_EQ(fi_mr_key(empty.get()), 1U);
  const auto one = site.expose(memory, 0, FI_SEND);
  EXPECT_NO_THROW(const auto other = site.expose(memory, 0, FI_RECV));
}

}  // namespace
}  // namespace polyrail::test
