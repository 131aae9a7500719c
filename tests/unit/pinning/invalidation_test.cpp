// That no cached pin outlives its pages, and that watching them harms nobody.
#include <dlfcn.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <fstream>

#include "models/knem_model.h"
#include "os/backing.h"
#include "support/inspect.h"
#include "support/process.h"
#include "support/sandbox.h"
#include "unit/pinning/rig.h"

namespace polyrail::test {
namespace {

// Where the monitor is held up, as the scheduler might do.
std::atomic<bool> hold_before_reading;
std::atomic<bool> linger_after_reading;

struct HoldingRig : Rig {
  explicit HoldingRig(const Settings& settings = with_cache()) : Rig(settings) {
    device.holds_pages = true;
  }
};

// Caches four pages, lets `change` take the second away, and expects the device to follow.
void expect_noticed(const std::function<void(Bytes)>& change) {
  HoldingRig rig;
  const Pages pages(6);
  const Bytes buffer = pages.at(0, 4);
  const std::uint64_t bystander = rig.key(pages.at(5));
  // The second round finds memory that may not be watched any more.
  for (std::uint64_t round = 1; round <= 2; ++round) {
    ASSERT_TRUE(rig.caches(buffer));
    change(pages.at(1));
    fill(buffer, round);
    EXPECT_TRUE(rig.device_agrees(buffer));
    EXPECT_EQ(rig.cache.describe().invalidations, round);
  }
  EXPECT_EQ(rig.key(pages.at(5)), bystander);
}

void unmap_and_map(Bytes bytes) {
  checked(munmap(bytes.data(), bytes.size()), "munmap");
  map_at(bytes);
}

void move_pages(Bytes from, Bytes to, int flags = 0) {
  ASSERT_EQ(
      mremap(from.data(), from.size(), to.size(), MREMAP_MAYMOVE | MREMAP_FIXED | flags, to.data()),
      to.data());
}

TEST(Invalidation, FollowsMunmap) { expect_noticed(unmap_and_map); }

TEST(Invalidation, FollowsMapFixed) {
  expect_noticed([](Bytes bytes) { map_at(bytes); });
}

TEST(Invalidation, FollowsMadvise) {
  for (const int advice : {MADV_DONTNEED, MADV_FREE}) {
    expect_noticed([&](Bytes bytes) { checked(madvise(bytes.data(), page, advice), "madvise"); });
  }
}

TEST(Invalidation, FollowsMremapAwayAndOnto) {
  const Pages elsewhere(1);
  expect_noticed([&](Bytes bytes) { move_pages(bytes, elsewhere.all(), MREMAP_DONTUNMAP); });
  expect_noticed([&](Bytes bytes) {
    map_at(elsewhere.all());
    move_pages(elsewhere.all(), bytes);
  });
}

// The kernel tells no watcher of this.
void attach_segment(Bytes bytes) {
  const int segment = checked(shmget(IPC_PRIVATE, bytes.size(), 0600), "shmget");
  EXPECT_EQ(shmat(segment, bytes.data(), SHM_REMAP), bytes.data());
  checked(shmctl(segment, IPC_RMID, nullptr), "shmctl");
}

TEST(Invalidation, FollowsASegmentThatIsAttachedOverAnyPart) {
  for (const std::size_t index : {0, 1, 2}) {
    HoldingRig rig;
    const Pages pages(3);
    ASSERT_TRUE(rig.caches(pages.all()));
    attach_segment(pages.at(index));
    fill(pages.all(), 1);
    EXPECT_TRUE(rig.device_agrees(pages.all())) << index;
    EXPECT_EQ(rig.device.pins(), 0U);
  }
}

TEST(Invalidation, FollowsMemoryThatWentUnseenAndIsWatchedAgain) {
  const Pages elsewhere(1);
  Rig other;
  expect_noticed([&](Bytes bytes) {
    attach_segment(bytes);
    map_at(bytes);
    EXPECT_TRUE(other.caches(bytes));
  });
  expect_noticed([&](Bytes bytes) {
    attach_segment(bytes);
    map_at(elsewhere.all());
    EXPECT_TRUE(other.caches(elsewhere.all()));
    move_pages(elsewhere.all(), bytes);
  });
}

TEST(Invalidation, SparesABufferWhoseMappingIsSplit) {
  Rig rig;
  const Pages pages(3);
  const std::uint64_t key = rig.key(pages.all());
  checked(madvise(pages.at(1).data(), page, MADV_DONTDUMP), "madvise");
  for (int round = 0; round < 2; ++round) EXPECT_EQ(rig.key(pages.all()), key);
}

TEST(Invalidation, LeavesAnEntryInUsePinnedUntilItsRelease) {
  Rig rig;
  const Pages pages(1);
  memory::Registration held = rig.acquire(pages.all());
  const std::uint64_t old = held.key();
  unmap_and_map(pages.all());
  EXPECT_NE(rig.key(pages.all()), old);
  EXPECT_TRUE(rig.device.has(old));
  held = {};
  EXPECT_FALSE(rig.device.has(old));
}

TEST(Invalidation, SurvivesMoreChangesThanTheLogHolds) {
  Rig rig;
  const Pages pages(2);
  const std::uint64_t old = rig.key(pages.at(0));
  map_at(pages.at(0));
  for (std::uint64_t i = 0; i < memory::ChangeLog::length; ++i) {
    checked(madvise(pages.at(1).data(), page, MADV_DONTNEED), "madvise");
  }
  rig.cache.tidy();
  EXPECT_FALSE(rig.device.has(old));
}

TEST(Invalidation, FollowsCopyOnWriteInTheParentOfAFork) {
  HoldingRig rig;
  const Pages pages(2);
  for (const Access access : {Access::read, Access::read_write}) {
    ASSERT_TRUE(rig.caches(pages.all(), access));
    Child child([](Line& line) {
      line.meet();
      exit_now();
    });
    fill(pages.at(0), static_cast<unsigned>(access));
    EXPECT_TRUE(rig.device_agrees(pages.all(), access));
    // That page was still shared with the child when it was pinned again.
    fill(pages.at(1), static_cast<unsigned>(access));
    EXPECT_TRUE(rig.device_agrees(pages.all(), access));
    child.line().meet();
  }
}

TEST(Invalidation, FollowsAForkThatBypassesTheHandlers) {
  Rig rig(with_cache(), {.name = "knem", .cost = {}, .spoilt_by_fork = true});
  rig.device.holds_pages = true;
  const Pages pages(1);
  ASSERT_TRUE(rig.caches(pages.all()));
  const auto child = static_cast<pid_t>(checked(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0), "clone"));
  if (child == 0) syscall(SYS_exit_group, 0);
  checked(waitpid(child, nullptr, 0), "waitpid");
  fill(pages.all(), 1);
  EXPECT_TRUE(rig.device_agrees(pages.all()));
  EXPECT_EQ(rig.cache.describe().invalidations, 1U);
}

TEST(Invalidation, WorksInAForkedChildByAMonitorOfItsOwn) {
  // The thread sanitizer cannot start a thread in the child of a threaded process.
  const auto inherited = thread_sanitized ? nullptr : std::make_unique<Rig>();
  Child([](Line&) {
    expect_noticed(unmap_and_map);
    exit_now();
  }).join();
}

TEST(Invalidation, IsNotNeededForTheFirstStoreToMemoryPinnedForReading) {
  for (const bool of_region : {false, true}) {
    HoldingRig rig;
    const Pages untouched(1);
    int error = 0;
    const memory::Registration pin = of_region
                                         ? rig.cache.hold(untouched.all(), Access::read, error)
                                         : rig.acquire(untouched.all(), Access::read);
    fill(untouched.all(), 1);
    EXPECT_TRUE(holds(rig.device.read(pin.key()), 1));
  }
}

TEST(Invalidation, IsNotNeededForThatOnKernelsThatCannotPopulatePages) {
  isolated([] {
    const Pages pages(3);
    checked(mprotect(pages.at(2).data(), page, PROT_READ), "mprotect");
    deny_system_calls({SYS_madvise}, EINVAL);
    EXPECT_TRUE(os::unshare_pages(os::Extent::of(pages.at(0, 2))));
    EXPECT_EQ(os::absent_bytes(os::Extent::of(pages.all())), page);
    EXPECT_TRUE(blank(pages.all()));
    EXPECT_FALSE(os::unshare_pages(os::Extent::of(pages.all())));
  });
}

TEST(Race, MunmapReturnsBeforeItsChangeIsLogged) {
  HoldingRig rig;
  const Pages pages(1);
  ASSERT_TRUE(rig.caches(pages.all()));
  linger_after_reading = true;
  unmap_and_map(pages.all());
  fill(pages.all(), 1);
  EXPECT_TRUE(rig.device_agrees(pages.all()));
  EXPECT_FALSE(linger_after_reading);
}

TEST(Race, AnotherThreadMapsTheAddressBeforeTheChangeIsRead) {
  HoldingRig rig;
  const Pages pages(1);
  ASSERT_TRUE(rig.caches(pages.all()));
  hold_before_reading = true;
  std::atomic<bool> returned = false;
  const std::jthread unmapper([&] {
    munmap(pages.all().data(), page);
    returned = true;
  });
  await("the address to be free", [&] { return msync(pages.all().data(), page, MS_ASYNC) != 0; });
  map_at(pages.all());
  fill(pages.all(), 1);
  EXPECT_TRUE(rig.device_agrees(pages.all()));
  EXPECT_FALSE(returned);
  hold_before_reading = false;
}

// The kernel drops the pages after the change has been read, at a time that nobody is told.
TEST(Race, NoPinIsWidenedOverPagesThatMadviseMayStillTake) {
  Rig rig(with_cache([](Settings& settings) { settings.cache_alignment = 4 * page; }));
  const Pages pages(4, 4);
  ASSERT_EQ(rig.acquire(pages.at(0)).length(), 4 * page);
  checked(madvise(pages.at(3).data(), page, MADV_DONTNEED), "madvise");
  EXPECT_EQ(rig.acquire(pages.at(0)).length(), page);
}

TEST(Race, ThreadsThatReuseEachOthersAddressesNeverSeeOldPages) {
  HoldingRig rig;
  const auto churn = [&](std::uint64_t seed) {
    for (int i = 0; i < 500 && !testing::Test::HasFailure(); ++i) {
      const Pages pages(1);
      fill(pages.all(), seed + i);
      EXPECT_TRUE(rig.device_agrees(pages.all()));
    }
  };
  const std::array threads{std::jthread(churn, 1000), std::jthread(churn, 2000),
                           std::jthread(churn, 3000)};
}

void expect_growth_of_a_partly_cached_mapping() {
  Rig rig;
  const Pages pages(8);
  const Pages larger(16);
  ASSERT_TRUE(rig.caches(pages.at(3)));
  move_pages(pages.all(), larger.all());
  map_at(pages.all());
  EXPECT_TRUE(rig.cache.describe().entries.empty());
}

void expect_only_private_anonymous_memory_to_be_cached() {
  Rig rig;
  const Pages pages(2);
  const Descriptor file(memfd_create(std::string(200, 'n').c_str(), MFD_CLOEXEC), "memfd_create");
  checked(ftruncate(file.get(), static_cast<off_t>(page)), "ftruncate");
  for (const int kind : {MAP_SHARED, MAP_PRIVATE, MAP_SHARED | MAP_ANONYMOUS}) {
    map_at(pages.at(1), MAP_FIXED | kind, file.get());
    EXPECT_FALSE(rig.caches(pages.at(1))) << kind;
    EXPECT_FALSE(rig.caches(pages.all())) << kind;
    EXPECT_EQ(rig.device.pins(), 0U);
  }
  static std::array<std::byte, 8> initialised_global{std::byte{1}};
  EXPECT_FALSE(rig.caches(initialised_global));
  // Nothing would tell of an mprotect and a store.
  checked(mprotect(pages.at(0).data(), page, PROT_READ), "mprotect");
  EXPECT_FALSE(rig.caches(pages.at(0), Access::read));

  const std::array<std::byte, 8> on_the_stack{};
  EXPECT_TRUE(rig.caches(on_the_stack));
  EXPECT_TRUE(rig.caches(Buffer(8)));
}

TEST(Watching, LetsAPartlyCachedMappingGrow) { expect_growth_of_a_partly_cached_mapping(); }

TEST(Watching, IsOnlyOfPrivateAnonymousMemory) {
  expect_only_private_anonymous_memory_to_be_cached();
}

TEST(Watching, WorksOnKernelsThatListMappingsOnlyAsText) {
  forget_ioctl(0xc0686611);  // PROCMAP_QUERY
  expect_growth_of_a_partly_cached_mapping();
  expect_only_private_anonymous_memory_to_be_cached();
  forget_ioctl(0);
}

TEST(Watching, IsSharedByAllContextsAndOutlastsTheFirst) {
  const Pages pages(1);
  auto first = std::make_unique<Rig>();
  Rig second;
  EXPECT_TRUE(first->caches(pages.all()));
  EXPECT_TRUE(second.caches(pages.all()));
  map_at(pages.all());
  EXPECT_EQ(first->cache.describe().invalidations, 1U);
  EXPECT_TRUE(first->caches(pages.all()));
  first.reset();
  EXPECT_TRUE(second.caches(pages.all()));
  map_at(pages.all());
  EXPECT_EQ(second.cache.describe().invalidations, 2U);
}

TEST(Watching, LeavesAnotherWatchersMemoryUncachedAndEndsWithTheLastContext) {
  const Pages theirs(1);
  const Pages ours(1);
  const os::Userfault application;
  ASSERT_TRUE(application.watch(os::Extent::of(theirs.all())));
  {
    Rig rig;
    EXPECT_FALSE(rig.caches(theirs.all()));
    EXPECT_TRUE(rig.caches(ours.all()));
  }
  EXPECT_TRUE(application.watch(os::Extent::of(ours.all())));
}

// As when a device's library frees memory while it pins.
TEST(Monitor, ServesAThreadThatUnmapsInsideTheCache) {
  Rig rig;
  const Pages pages(2);
  rig.device.refusal = [&](os::Extent, Access) {
    unmap_and_map(pages.at(1));
    return 0;
  };
  EXPECT_TRUE(rig.caches(pages.at(0)));
}

TEST(Monitor, BlocksSignalsAndSleeps) {
  Rig rig;
  const Pages pages(1);
  rig.key(pages.all());
  unmap_and_map(pages.all());
  rig.cache.tidy();
  std::string status;
  for (const int thread : thread_ids()) {
    std::getline(std::ifstream("/proc/self/task/" + std::to_string(thread) + "/status"), status,
                 '\0');
    if (status.starts_with("Name:\tpolyrail-unmap")) break;
  }
  const std::uint64_t blocked = std::stoull(status.substr(status.find("SigBlk:") + 7), nullptr, 16);
  for (const int signal : {SIGINT, SIGTERM, SIGALRM, SIGCHLD, SIGUSR1, SIGRTMIN}) {
    EXPECT_NE(blocked >> (signal - 1) & 1U, 0U) << signal;
  }
  const auto before = processor_time();
  std::this_thread::sleep_for(100ms);
  EXPECT_LT(processor_time() - before, 10ms);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved
extern "C" {

int ppoll(pollfd* fds, nfds_t count, const timespec* timeout, const sigset_t* mask) {
  static const auto next = reinterpret_cast<decltype(&ppoll)>(dlsym(RTLD_NEXT, "ppoll"));
  const int ready = next(fds, count, timeout, mask);
  if (ready > 0) await("the test to let the monitor go", [] { return !hold_before_reading; });
  return ready;
}

ssize_t read(int fd, void* buffer, std::size_t size) {
  static const auto next = reinterpret_cast<decltype(&read)>(dlsym(RTLD_NEXT, "read"));
  const ssize_t got = next(fd, buffer, size);
  if (got == sizeof(uffd_msg) && linger_after_reading.exchange(false)) {
    std::this_thread::sleep_for(a_while);
  }
  return got;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace polyrail::test
