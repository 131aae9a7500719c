// What the registration cache keeps, merges and evicts, and its modes.
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <deque>
#include <list>
#include <random>

#include "memory/pin_safety.h"
#include "models/disk_file.h"
#include "support/inspect.h"
#include "support/sandbox.h"
#include "support/side.h"
#include "unit/pinning/rig.h"

namespace polyrail::test {
namespace {

using memory::Registration;
using testing::HasSubstr;

TEST(Cache, FindsAnyPartOfWhatItHolds) {
  Rig rig;
  const Pages pages(8);
  const std::uint64_t key = rig.key(pages.at(2, 3).subspan(10, 2 * page));
  EXPECT_EQ(rig.key(pages.at(2).first(1)), key);
  EXPECT_EQ(rig.key(pages.at(4).last(1), Access::read), key);
  EXPECT_NE(rig.key(pages.at(5).first(1)), key);

  const CacheInfo info = rig.cache.describe();
  EXPECT_EQ(info.name, "fake");
  EXPECT_TRUE(info.enabled);
  EXPECT_EQ(info.hits, 2U);
  EXPECT_EQ(info.misses, 2U);
  ASSERT_EQ(info.entries.size(), 2U);
  EXPECT_EQ(info.entries[0].address, pages.address(2));
  EXPECT_EQ(info.entries[0].bytes, 3 * page);
}

TEST(Cache, CostsLittleOnlyWhereItWouldHit) {
  Rig rig;
  const Pages pages(2);
  const auto cheap = [&](ConstBytes buffer, Access access) {
    return rig.cache.cost(buffer, access).of(buffer.size()) < rig.device.stated.cost.fixed / 10;
  };
  rig.key(pages.at(0), Access::read);
  EXPECT_TRUE(cheap(pages.at(0), Access::read));
  EXPECT_FALSE(cheap(pages.at(0), Access::write));
  EXPECT_FALSE(cheap(pages.all(), Access::read));
  map_at(pages.at(0));
  EXPECT_FALSE(cheap(pages.at(0), Access::read));
  EXPECT_EQ(rig.cache.describe().hits + rig.cache.describe().misses, 1U);
}

TEST(Cache, WidensToItsAlignmentWithinTheMapping) {
  Rig rig(with_cache([](Settings& settings) { settings.cache_alignment = 8 * page; }));
  const Pages pages(12, 8);
  EXPECT_EQ(rig.acquire(pages.at(3)).base(), pages.address(0));
  EXPECT_EQ(rig.acquire(pages.at(3)).length(), 8 * page);
  EXPECT_EQ(rig.acquire(pages.at(9)).length(), 4 * page);
}

TEST(Cache, RetriesExactlyWhenAWiderPinIsRefused) {
  Rig rig;
  const Pages pages(4);
  rig.key(pages.at(0, 2), Access::write);
  const ConstBytes buffer = pages.at(1, 2).subspan(7, page);
  rig.device.refusal = [&](os::Extent extent, Access access) {
    return extent == os::Extent::of(buffer) && access == Access::read ? 0 : EINVAL;
  };
  const CapturedLog log;
  EXPECT_TRUE(rig.caches(buffer, Access::read));
  EXPECT_EQ(log.text(), "");
}

TEST(Cache, NeitherWidensNorMergesWhatStrangersCanRead) {
  Rig rig(with_cache(), {.name = "nic", .cost = {}, .lends_to_strangers = true});
  const Pages pages(2);
  const ConstBytes front = pages.at(0).subspan(8, 100);
  const ConstBytes back(pages.at(0).data() + 108, page);
  for (int round = 0; round < 2; ++round) {
    rig.key(front, Access::read);
    rig.key(front, Access::write);
    rig.key(back, Access::read);
  }
  const CacheInfo info = rig.cache.describe();
  std::vector<std::tuple<std::uint64_t, std::uint64_t, Access>> found;
  for (const CacheEntry& each : info.entries)
    found.emplace_back(each.address - pages.address(), each.bytes, each.access);
  EXPECT_THAT(found, testing::ElementsAre(std::tuple(0, page, Access::write),
                                          std::tuple(8, 100, Access::read),
                                          std::tuple(108, page, Access::read)));
  EXPECT_EQ(info.hits, 3U);
  map_at(pages.at(0));
  EXPECT_TRUE(rig.cache.describe().entries.empty());
}

TEST(Cache, LendsPartOfAPinOnlyToAPeerThatWasLentAllOfIt) {
  Rig rig(with_cache(), {.name = "nic", .cost = {}, .lends_to_strangers = true});
  const Pages pages(2);
  const auto length_for = [&](std::uint64_t peer, ConstBytes buffer) {
    int error = 0;
    return rig.cache.acquire(buffer, Access::read, error, memory::Borrower{peer}).length();
  };
  for (const std::uint64_t peer : {1, 2}) EXPECT_EQ(length_for(peer, pages.all()), 2 * page);
  for (const std::uint64_t peer : {1, 2}) EXPECT_EQ(length_for(peer, pages.at(1)), 2 * page);
  EXPECT_EQ(rig.cache.describe().misses, 1U);
  EXPECT_EQ(length_for(3, pages.at(1)), page);
}

TEST(Cache, PinsAFileOnDiskOnlyToBeRead) {
  Rig rig;
  const DiskFile file(page);
  EXPECT_FALSE(rig.caches(file.all(), Access::read));
  int error = 0;
  EXPECT_FALSE(rig.cache.acquire(file.all(), Access::write, error));
  EXPECT_EQ(error, memory::objection::on_disk);
  EXPECT_THAT(rig.cache.explain(page, false, error), HasSubstr("file on disk"));
}

TEST(Cache, PassesOnARefusalAndEvictsNothingForIt) {
  Rig rig;
  const Pages pages(2);
  rig.key(pages.at(0));
  checked(mprotect(pages.at(1).data(), page, PROT_READ), "mprotect");
  int error = 0;
  EXPECT_FALSE(rig.cache.acquire(pages.at(1), Access::write, error));
  EXPECT_EQ(error, EFAULT);
  EXPECT_FALSE(rig.cache.acquire(ConstBytes(&pages.all().back(), 2), Access::read, error));
  EXPECT_EQ(rig.device.pins(), 1U);
}

TEST(Cache, EvictsIdleEntriesWhileTheDeviceIsOutOfMemory) {
  Rig rig;
  const Pages pages(8);
  const Registration held = rig.acquire(pages.at(0));
  for (std::size_t i = 1; i < 6; ++i) rig.key(pages.at(i));
  std::size_t room = 4;
  rig.device.refusal = [&](os::Extent, Access) { return rig.device.pins() >= room ? ENOMEM : 0; };
  EXPECT_TRUE(rig.caches(pages.at(6)));
  EXPECT_EQ(rig.cache.describe().evictions, 3U);

  room = 1;
  int error = 0;
  EXPECT_FALSE(rig.cache.acquire(pages.at(7), Access::read, error));
  EXPECT_EQ(error, ENOMEM);
  EXPECT_TRUE(rig.device.has(held.key()));
}

TEST(Cache, ForgetsAnEntryInUseAndUnpinsItAtItsRelease) {
  Rig rig;
  const Pages pages(1);
  Registration held = rig.acquire(pages.all());
  rig.cache.forget(os::Extent::of(pages.all()));
  EXPECT_TRUE(rig.device.has(held.key()));
  held = {};
  EXPECT_EQ(rig.device.pins(), 0U);
}

TEST(Cache, IsBoundedByDefaultToNineTenthsOfTheLimits) {
  isolated([] {
    limit_locked_memory(40 * kib);
    std::array<FakeRegistrar, 3> devices;
    devices[0].stated.max_pins = 50;
    devices[0].stated.max_bytes = 10 * mib;
    devices[1].stated.locks_memory = devices[2].stated.locks_memory = true;
    const memory::Pinning pinning(
        with_cache(), Log(LogLevel::warn),
        std::array<memory::Registrar*, 3>{&devices[0], &devices[1], &devices[2]});
    EXPECT_THAT(pinning.caches()[0]->describe().detail, HasSubstr("45 entries and 9 MiB"));
    EXPECT_THAT(pinning.caches()[1]->describe().detail, HasSubstr(" and 18 KiB"));
  });
}

void expect_no_cache(Rig& rig, const char* reason) {
  const Pages pages(1);
  EXPECT_FALSE(rig.caches(pages.all()));
  EXPECT_EQ(rig.device.pins(), 0U);
  const CacheInfo info = rig.cache.describe();
  EXPECT_FALSE(info.enabled);
  EXPECT_EQ(info.misses, 2U);
  EXPECT_THAT(info.detail, HasSubstr(reason));
}

TEST(CacheMode, OffOrWithNoDeviceCostsNoThreadAndNoDescriptor) {
  std::thread([] {}).join();  // the thread sanitizer starts one of its own with the first
  const std::vector<int> descriptors = open_descriptors();
  const memory::Pinning unused(with_cache(), Log(LogLevel::warn), {});
  Rig rig(with_cache([](Settings& settings) { settings.cache = CacheMode::off; }));
  expect_no_cache(rig, "is off");
  EXPECT_EQ(open_descriptors(), descriptors);
  await("the monitor to end", [] { return thread_ids().size() == (thread_sanitized ? 2 : 1); });
}

TEST(CacheMode, WithoutUserfaultfdTryGoesOnAndOnFails) {
  isolated([] {
    deny_system_calls({SYS_userfaultfd}, EPERM);
    const CapturedLog log;
    Rig rig{Settings{}};
    expect_no_cache(rig, "seccomp");
    EXPECT_EQ(log.lines_with("userfaultfd"), 1U);
    EXPECT_EQ(thrown_by([] { Rig{}; }), Status::unsupported);
    EXPECT_EQ(thrown_by([] { memory::Pinning(with_cache(), Log(LogLevel::warn), {}); }),
              Status::unsupported);
  });
}

// The cache as a list, the longest idle first, of ranges of page numbers.
class PlainCache {
 public:
  static constexpr std::size_t most_entries = 6;
  static constexpr std::size_t most_pages = 20;

  struct Entry {
    os::Extent pages;
    Access access;
    std::uint64_t users;
    bool cached;
  };
  using Handle = std::list<Entry>::iterator;

  Handle acquire(os::Extent pages, Access access) {
    Entry wide{pages, access, 1, true};
    for (auto each = entries.begin(); each != entries.end(); ++each) {
      if (!each->cached || !overlap(each->pages, pages)) continue;
      if (each->pages.contains(pages) && memory::allows(each->access, access)) {
        ++counts.hits;
        ++each->users;
        return each;
      }
      wide = {wide.pages.joined(each->pages), wide.access | each->access, 1, true};
    }
    ++counts.misses;
    if (admit(wide.pages)) return entries.insert(entries.end(), wide);
    return entries.insert(entries.end(), {pages, access, 1, admit(pages)});
  }

  void release(Handle entry) {
    if (--entry->users == 0) entries.splice(entries.end(), entries, entry);
    sweep();
  }

  std::uint64_t drop(os::Extent pages) {
    std::uint64_t count = 0;
    for (Entry& entry : entries) {
      if (overlap(entry.pages, pages) && std::exchange(entry.cached, false)) ++count;
    }
    sweep();
    return count;
  }

  std::list<Entry> entries;
  CacheInfo counts;

 private:
  static bool overlap(os::Extent one, os::Extent other) {
    return one.begin < other.end && other.begin < one.end;
  }

  void sweep() {
    entries.remove_if([](const Entry& entry) { return !entry.cached && entry.users == 0; });
  }

  bool admit(os::Extent pages) {
    if (pages.size() > most_pages) return false;
    drop(pages);
    for (;; ++counts.evictions) {
      std::size_t total = pages.size();
      for (const Entry& entry : entries) total += entry.pages.size();
      if (entries.size() < most_entries && total <= most_pages) return true;
      const auto idle = std::ranges::find(entries, 0U, &Entry::users);
      if (idle == entries.end()) return false;
      entries.erase(idle);
    }
  }
};

void expect_same(const CacheInfo& info, const PlainCache& model, const Pages& pages) {
  using Row = std::tuple<std::uint64_t, std::uint64_t, Access, std::uint64_t>;
  std::vector<Row> found;
  std::vector<Row> expected;
  for (const CacheEntry& each : info.entries) {
    found.emplace_back(each.address, each.bytes, each.access, each.users);
  }
  for (const PlainCache::Entry& each : model.entries) {
    expected.emplace_back(pages.address(each.pages.begin), each.pages.size() * page, each.access,
                          each.users);
  }
  std::ranges::sort(found);
  std::ranges::sort(expected);
  EXPECT_EQ(found, expected);
  const auto counters = [](const CacheInfo& of) {
    return std::array{of.hits, of.misses, of.evictions, of.invalidations};
  };
  EXPECT_EQ(counters(info), counters(model.counts));
}

void compare_with_model(unsigned seed) {
  Rig rig(with_cache([](Settings& settings) {
    settings.cache_entries = PlainCache::most_entries;
    settings.cache_bytes = PlainCache::most_pages * page;
  }));
  const Pages pages(64);
  PlainCache model;
  std::deque<std::pair<Registration, PlainCache::Handle>> held;
  std::mt19937 random(seed);
  for (int step = 0; step < 1000 && !testing::Test::HasFailure(); ++step) {
    SCOPED_TRACE(testing::Message() << "seed " << seed << ", step " << step);
    const std::size_t first = random() % 40;
    const std::size_t count = 1 + (random() % (random() % 16 == 0 ? 24 : 4));
    const Bytes buffer = pages.at(first, count);
    if (const auto choice = random() % 16; choice < 2) {
      if (choice == 0) map_at(buffer);
      if (choice == 1) checked(madvise(buffer.data(), buffer.size(), MADV_DONTNEED), "madvise");
      model.counts.invalidations += model.drop({first, first + count});
    } else if (random() % 8 < held.size()) {
      std::swap(held[random() % held.size()], held.back());
      model.release(held.back().second);
      held.pop_back();
    } else {
      const auto access = static_cast<Access>(1 + (random() % 4));
      held.emplace_back(rig.acquire(buffer, access), model.acquire({first, first + count}, access));
    }
    expect_same(rig.cache.describe(), model, pages);
    EXPECT_EQ(rig.device.pins(), model.entries.size());
    for (const auto& each : held) EXPECT_TRUE(rig.device.has(each.first.key()));
  }
  EXPECT_GT(std::min({model.counts.hits, model.counts.evictions, model.counts.invalidations}), 5U);
}

// Merging of ranges and rights, both bounds, the order of eviction, and entries in use.
TEST(Cache, AgreesWithAPlainModel) {
  for (unsigned seed = 1; seed <= 4; ++seed) compare_with_model(seed);
}

}  // namespace
}  // namespace polyrail::test
