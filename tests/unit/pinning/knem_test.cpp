// Our use of the KNEM driver, against its model; and that the model has the driver's traps.
#include "rail/shm/knem.h"

#include <fcntl.h>
#include <gmock/gmock.h>

#include "models/knem_model.h"
#include "rail/shm/knem_abi.h"
#include "support/pages.h"
#include "support/process.h"

namespace polyrail::test {
namespace {

using rail::shm::Knem;
using testing::HasSubstr;

std::unique_ptr<Knem> open_knem() {
  std::string why_not;
  std::unique_ptr<Knem> knem = Knem::open(why_not);
  if (!knem) throw std::runtime_error(why_not);
  return knem;
}

class KnemDevice : public testing::Test {
 protected:
  std::uint64_t pin(ConstBytes range, Access access = Access::read_write) {
    memory::Pin made;
    EXPECT_EQ(knem->pin(range, access, made), 0);
    return made.key;
  }

  // For a region of one page.
  int copy(bool write, Bytes ours, std::uint64_t cookie, std::uint64_t offset = 0) {
    return knem->copy(write, std::array{ours}, cookie, offset, page);
  }

  std::unique_ptr<Knem> knem = (load_knem(), open_knem());
  Pages pages{2};
  Buffer local = Buffer(page);
};

TEST(KnemOpening, SaysWhyItFailsAndWhatToDo) {
  const auto why_not = [] {
    std::string reason;
    EXPECT_FALSE(Knem::open(reason));
    EXPECT_EQ(knem_counts().regions, 0U);
    return reason;
  };
  const std::vector<std::pair<KnemModule, const char*>> cases{
      {{.open_error = ENOENT}, "modprobe knem"},
      {{.open_error = EACCES}, "group rdma"},
      {{.abi = 0xc}, "ABI 0xc"},
      {{.abi = 0xe}, "ABI 0xe"},
      {{.forced_flags = 0x2}, "forces"},
      {{.forced_flags = 0x4}, "forces"},
      {{.forced_flags = 0x8}, "forces"},
      {{.forced_flags = 0x20}, "forces"}};
  for (const auto& [module, words] : cases) {
    load_knem(module);
    EXPECT_THAT(why_not(), HasSubstr(words));
  }
  load_knem();
  fail_knem_copies(true);
  EXPECT_THAT(why_not(), HasSubstr("trial copy"));
}

TEST_F(KnemDevice, CopiesBothWaysBetweenProcesses) {
  const Bytes region = pages.all().subspan(3, page + 500);
  Child child([&](Line& line) {
    const std::uint64_t cookie = line.get();
    const auto own = open_knem();
    const std::array parts{Bytes(local).first(7), Bytes(), Bytes(local).subspan(7)};
    EXPECT_EQ(own->copy(false, parts, cookie, 500, region.size()), 0);
    EXPECT_TRUE(holds(local, 1));
    fill(local, 2);
    EXPECT_EQ(own->copy(true, parts, cookie, 0, region.size()), 0);
    exit_now();
  });
  fill(region.subspan(500), 1);
  child.line().put(pin(region));
  child.join();
  EXPECT_TRUE(holds(region.first(page), 2));
}

TEST_F(KnemDevice, RefusesACopyThatTheDriverWouldCutShort) {
  const std::uint64_t cookie = pin(pages.at(0));
  fill(local, 1);
  EXPECT_EQ(copy(true, local, cookie, 1), ERANGE);
  EXPECT_EQ(copy(true, local, cookie, UINT64_MAX), ERANGE);
  EXPECT_EQ(knem->copy(true, std::array{Bytes(local), Bytes(local)}, cookie, 0, page), ERANGE);
  const std::vector<Bytes> parts(Knem::max_parts + 1, Bytes(local).first(1));
  EXPECT_EQ(knem->copy(true, parts, cookie, 0, page), E2BIG);
  EXPECT_TRUE(blank(pages.all()));
  EXPECT_EQ(knem->copy(true, std::span(parts).subspan(1), cookie, 0, page), 0);

  EXPECT_EQ(knem->copy(true, std::array{Bytes(local)}, cookie, 1, 2 * page), 0);
  EXPECT_EQ(knem_counts().cut_short, 1U);
  EXPECT_TRUE(blank(pages.at(1)));
}

TEST_F(KnemDevice, ReportsACopyThatWasAcceptedAndFailed) {
  const std::uint64_t cookie = pin(pages.at(0));
  fail_knem_copies(true);
  EXPECT_EQ(copy(false, local, cookie), EIO);
}

TEST_F(KnemDevice, RefusesABadSourceAndAnotherRealUser) {
  const std::uint64_t cookie = pin(pages.at(0));
  checked(mprotect(pages.at(1).data(), page, PROT_NONE), "mprotect");
  EXPECT_EQ(copy(true, pages.at(1), cookie), EFAULT);
  Child([&](Line&) {
    pose_as_another_real_user();
    EXPECT_EQ(open_knem()->copy(false, std::array{Bytes(local)}, cookie, 0, page), EPERM);
    exit_now();
  }).join();
}

TEST_F(KnemDevice, KeepsThePagesThatCopyOnWriteLeaves) {
  fill(pages.all(), 1);
  checked(mprotect(pages.at(0).data(), page, PROT_READ), "mprotect");
  const std::uint64_t readable = pin(pages.at(0), Access::read);
  checked(mprotect(pages.at(0).data(), page, PROT_READ | PROT_WRITE), "mprotect");
  fill(pages.at(0), 2);
  EXPECT_EQ(copy(false, local, readable), 0);
  EXPECT_TRUE(holds(local, 1));

  const std::uint64_t writable = pin(pages.at(1));
  Child child([&](Line& line) {
    line.meet();
    line.meet();
    EXPECT_TRUE(holds(pages.at(1), 1));
    exit_now();
  });
  child.line().meet();
  EXPECT_EQ(copy(true, local, writable), 0);
  EXPECT_FALSE(holds(pages.at(1), 1));
  child.line().meet();
}

TEST_F(KnemDevice, PinsWithNoMoreRightsThanAsked) {
  checked(mprotect(pages.at(0).data(), page, PROT_READ), "mprotect");
  memory::Pin made;
  EXPECT_EQ(knem->pin(pages.at(0), Access::read_write, made), EFAULT);
  const std::uint64_t readable = pin(pages.at(0), Access::read);
  EXPECT_EQ(copy(false, local, readable), 0);
  EXPECT_EQ(copy(true, local, readable), EACCES);
  EXPECT_EQ(copy(false, local, pin(pages.at(1), Access::write)), EACCES);
}

TEST_F(KnemDevice, KeepsOldPagesAndReusesCookies) {
  fill(pages.at(0), 1);
  const std::uint64_t cookie = pin(pages.at(0));
  map_at(pages.at(0));
  EXPECT_EQ(copy(false, local, cookie), 0);
  EXPECT_TRUE(holds(local, 1));
  EXPECT_EQ(copy(true, local, cookie), 0);
  EXPECT_TRUE(blank(pages.at(0)));

  knem->unpin({cookie});
  EXPECT_EQ(copy(false, local, cookie), EINVAL);
  EXPECT_EQ(pin(pages.at(1)), cookie);
  knem.reset();
  EXPECT_EQ(knem_counts().regions, 0U);
}

TEST_F(KnemDevice, AnswersNothingOnAReadOnlyDescriptor) {
  const Descriptor device(open("/dev/knem", O_RDONLY | O_CLOEXEC), "open");
  rail::shm::knem_abi::Info info;
  EXPECT_EQ(ioctl(device.get(), rail::shm::knem_abi::get_info, &info), -1);
  EXPECT_EQ(errno, EBADF);
}

}  // namespace
}  // namespace polyrail::test
