// fi_mr(3): a region follows its pages, unless FI_MR_ALLOCATED lets it keep them pinned.
#include <sys/mman.h>

#include <cstdlib>

#include "libfabric/rig.h"
#include "models/knem_model.h"
#include "support/process.h"

namespace polyrail::test {
namespace {

constexpr int readable_and_writable = PROT_READ | PROT_WRITE;

void use_knem() {
  load_knem();
  setenv("POLYRAIL_RAILS", "shm", 1);
  setenv("POLYRAIL_SHM_COPY", "knem", 1);
}

std::span<std::byte> map_at(void* where, int access) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (where != nullptr ? MAP_FIXED : 0);
  void* const start = mmap(where, mib, access, flags, -1, 0);
  if (start == MAP_FAILED) throw std::runtime_error("mmap failed");
  return {static_cast<std::byte*>(start), mib};
}

void expect_reached(Node& origin, std::span<std::byte> memory, std::uint64_t seed) {
  const Buffer out = pattern(mib, seed);
  origin.post(fi_write, out.data(), mib, nullptr, origin.peer, 0, 1, context(1));
  origin.done(context(1), FI_RMA | FI_WRITE);
  EXPECT_TRUE(holds(memory, seed));

  fill(memory, seed + 1);
  Buffer in(mib);
  origin.post(fi_read, in.data(), mib, nullptr, origin.peer, 0, 1, context(2));
  origin.done(context(2), FI_RMA | FI_READ);
  EXPECT_TRUE(holds(in, seed + 1));
}

TEST(Remapping, PeersReachThePagesThatAreThereNow) {
  const Child child([](Line&) {
    use_knem();
    auto [origin, target] = Pair();
    const std::span memory = map_at(nullptr, PROT_NONE);
    const auto region = target.expose(memory, 1);
    for (const std::uint64_t seed : {10, 20}) {
      expect_reached(origin, map_at(memory.data(), readable_and_writable), seed);
    }
  });
}

TEST(Remapping, ThatIsRuledOutLetsARegionStayPinned) {
  const Child child([](Line&) {
    use_knem();
    auto [origin, target] = Pair({.mr_mode = FI_MR_ALLOCATED});
    const std::span memory = map_at(nullptr, readable_and_writable);
    const auto region = target.expose(memory, 1);
    expect_reached(origin, memory, 10);
    EXPECT_GE(knem_counts().bytes_copied, 2 * mib);
  });
}

}  // namespace
}  // namespace polyrail::test
